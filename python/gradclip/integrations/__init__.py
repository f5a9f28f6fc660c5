"""Adapters behind `gradclip.attach`. Each describes a layout and calls the Clipper."""
