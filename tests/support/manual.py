"""The manual's pages and their blocks of code."""

import re
import shlex

from support.tools import ROOT

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def commands(page, section=None):
    """The arguments of each `thinkrelay` command."""
    lines = "".join(blocks(page, "sh", section)).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("thinkrelay ")]
