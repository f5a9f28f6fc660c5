"""`sketch=N`: logs 64 numbers for each parameter's gradient, which `gradclip compare` compares.

places.py finds where this rank's shard lies in the whole gradient, and projection.py sketches that
shard. precision.py finds the number format that the gradient was computed in. sketcher.py adds up
the ranks' results, and puts them into the step's report.
"""

from gradclip._clip.sketch.sketcher import Sketcher

__all__ = ["Sketcher"]
