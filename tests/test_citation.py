"""The citation and the changelog name the package's version."""

from pathlib import Path

import compete_env as ce

ROOT = Path(__file__).parents[1]


def test_citation_has_package_version():
    assert f"version: {ce.__version__}" in (ROOT / "CITATION.cff").read_text(encoding="utf-8").splitlines()


def test_changelog_has_section_for_package_version():
    assert f"## {ce.__version__}" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").splitlines()
