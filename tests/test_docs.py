"""Run the code blocks in the docs and the example scripts, and check the links."""

import doctest
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pytest

import compete_env
from compete_env.cli import main
from compete_env.data.named import FILES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_in_page_run(page, monkeypatch, capsys):
    """A `text` block directly after a Python block is that block's expected output.

    Whitespace is normalized, and `...` matches any text.
    """
    main_module = types.ModuleType("__main__")
    stdout = None
    monkeypatch.setitem(sys.modules, "__main__", main_module)
    for skip_marker, language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "text" and stdout is not None:
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(code, stdout, flags), stdout
        stdout = None
        if language == "python" and not skip_marker:
            capsys.readouterr()
            exec(compile(code, page.name, "exec"), vars(main_module))
            stdout = capsys.readouterr().out
        elif language == "toml" and (file_name_match := re.match(r"# (\S+\.toml)\n", code)):
            Path(file_name_match[1]).write_text(code)
        elif language == "bash" and not skip_marker:
            for line in re.findall(r"^compete-env (.*)", code.replace("\\\n", " "), re.MULTILINE):
                assert main(shlex.split(line, comments=True)) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_in_page_resolve(page):
    for link, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)", CODE_BLOCK_PATTERN.sub("", page.read_text())
    ):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_example_script_runs(example, monkeypatch, capsys, request):
    if '"adult"' in example.read_text():
        request.getfixturevalue("real_data")
    if "`text` extra" in example.read_text():
        request.getfixturevalue("pretrained_models")
    if '"fashion-mnist"' in example.read_text():
        directory = Path(FILES["t10k-images-idx3-ubyte.gz"].system_directory)
        if not directory.is_dir():
            pytest.skip("Debian's dataset-fashion-mnist is not installed")
        monkeypatch.setenv("COMPETE_ENV_DATA", str(directory))
    options = ["--steps", "2000"] if "--steps" in example.read_text() else []
    if "independent" in example.name:
        options.append("--central-critic")
    monkeypatch.setattr(sys, "argv", [str(example), *options])
    runpy.run_path(str(example), run_name="__main__")
    stdout = capsys.readouterr().out
    assert stdout
    assert all(Path(image_path).stat().st_size for image_path in re.findall(r"\S+\.(?:png|gif)", stdout))


def test_reference_lists_every_public_name():
    listed_names = re.findall(r"^   (\w+)$", (ROOT / "docs" / "reference.md").read_text(), re.MULTILINE)
    assert sorted(listed_names) == sorted(compete_env.__all__)
