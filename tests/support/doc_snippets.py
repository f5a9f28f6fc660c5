"""Reads the code that the manual shows, so that tests run exactly that code."""

import re

from scripts import ROOT


def python_under(page, heading):
    """Returns the first Python block after a second-level heading of a page in docs/."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = text.partition(f"\n## {heading}\n")[2]
    return re.search(r"^```python.*?\n(.*?)^```", section, re.M | re.S)[1]
