"""The docstrings of gradclip's clipper for torchtitan, whose examples need torchtitan."""

from docstrings import check_public_name, public_names
from ranks import on_ranks

alone = on_ranks(1, pool="torchtitan")


@alone
def test_the_public_names():
    from gradclip.integrations import torchtitan  # Only the ranks import torchtitan.

    for name in public_names(torchtitan):
        check_public_name(torchtitan, name)
