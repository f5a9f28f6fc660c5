"""Readers. gradclip's own log has one of its own; every other format is read into a Table."""
