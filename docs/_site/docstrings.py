"""A Griffe extension that prepares gradclip's docstrings for the API reference."""

import re
from pathlib import Path

import griffe

API_PAGES = Path(__file__).parents[1] / "api"


class GradclipDocstrings(griffe.Extension):
    """Highlights the docstrings' examples, and links the public names that they mention."""

    def __init__(self) -> None:
        pages = "".join(page.read_text(encoding="utf-8") for page in API_PAGES.glob("*.md"))
        names = "|".join(re.findall(r"(?m)^::: gradclip\.(\w+)$", pages))
        self._public_name = re.compile(rf"(?<!`)`(?:gradclip\.)?({names})`(?!`)")

    def on_instance(self, *, obj: griffe.Object, **unused: object) -> None:
        """Rewrites one object's docstring."""
        if obj.docstring is None:
            return
        # Griffe recognises doctests only in a section that is called "Examples".
        text = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
        text = text.replace("::\n", ":\n")  # Markdown needs no mark before an indented formula.
        obj.docstring.value = self._public_name.sub(r"[\g<0>][gradclip.\1]", text)

    def on_attribute_instance(self, *, attr: griffe.Attribute, **unused: object) -> None:
        """Shows a dataclass's field without a default as a required argument."""
        if str(attr.value) == "dataclasses.field()":
            attr.value = None
