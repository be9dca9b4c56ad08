"""The manual's links lead somewhere, and the README leads to every page."""

import re
import subprocess

import pytest

from support.manual import PAGES, README
from support.tools import ROOT


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize(
    "page", [README, ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    assert PAGES
    assert set(PAGES) - {file for file, _ in links(README)} == set()


def test_every_page_that_the_code_names_exists():
    search = ["grep", "-rIohE", "--exclude=*.md", r"\bdocs/[a-z/-]+\.md"]
    folders = [folder for folder in ROOT.glob("[!.]*/") if folder.name != "build"]
    named = set(subprocess.check_output([*search, *folders], text=True).split())
    assert named and {name for name in named if not (ROOT / name).exists()} == set()
