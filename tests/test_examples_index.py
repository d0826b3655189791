"""The index in examples/README.md is complete, and its links resolve."""

import re
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
INDEX = (EXAMPLES / "README.md").read_text(encoding="utf-8")


def test_index_lists_every_script_once():
    listed_names = re.findall(r"^- \[(\S+)\]\(\1\): \S", INDEX, re.MULTILINE)
    assert sorted(listed_names) == sorted(path.name for path in EXAMPLES.glob("*.py"))


def test_links_in_index_resolve():
    links = re.findall(r"\]\(([^)#]+)", INDEX)
    assert [link for link in links if not (EXAMPLES / link).exists()] == []
