"""The one flow that every entry point feeds.

find (parameters and gradients) -> layout (who counts what) -> gradients (local tensors, checked)
-> measure (locally, across ranks, decide) -> gradients (apply)
"""
