"""Clipping by the global norm for optimizers that step during the backward pass."""

from gradclip._clip.in_backward.clipper import BackwardClipper, clip_in_backward

__all__ = ["BackwardClipper", "clip_in_backward"]
