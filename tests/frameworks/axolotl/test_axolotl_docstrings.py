"""The plugin's docstrings, whose examples need axolotl."""

import pytest

from docstrings import check_public_name, public_names
from gradclip.integrations import axolotl


@pytest.mark.parametrize("name", public_names(axolotl))
def test_a_public_name(name):
    check_public_name(axolotl, name)
