"""The `gradclip` command. `report` and `compare` start without importing torch."""

from gradclip._cli.command import main

__all__ = ["main"]
