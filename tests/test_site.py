"""The site's configuration renders signatures, types and quoted values as a user would write them."""

import html
import re
import subprocess
import sys
from pathlib import Path

import pytest

NAMES = "TransformedAgent", "Predictor", "PredictionRules", "Result", "load"


@pytest.fixture(scope="module")
def page_text(tmp_path_factory):
    source_directory = tmp_path_factory.mktemp("site")
    specifications = "".join(f"<!-- specification: compete_env.{name} -->\n\n" for name in NAMES)
    (source_directory / "README.md").write_text(f"# Reference\n\n{specifications}## Manual\n")
    config_directory = Path(__file__).parents[1] / "docs"
    command = [sys.executable, "-m", "sphinx", "-q", "-W", "-c", config_directory, ".", "build"]
    subprocess.run(command, cwd=source_directory, check=True)
    page = (source_directory / "build/index.html").read_text(encoding="utf-8")
    return html.unescape(re.sub("<[^>]*>", "", page))


def test_class_signatures_omit_internal_constructors(page_text):
    assert "compete_env.TransformedAgent(agent, transform)" in page_text
    assert "*args" not in page_text


def test_types_have_no_module_path(page_text):
    assert "rules (Rules)" in page_text
    assert re.findall(r"~\w+\.\S+", page_text) == []


def test_quoted_values_keep_ascii_quotes(page_text):
    assert 'The names are "digits"' in page_text
