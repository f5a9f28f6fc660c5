"""Checks the layout against the gradients, in the first calls on each set of parameters.

There are two kinds of evidence:

- Within a call that communicates, replicas that differ and shards that are equal are proof of a
  wrong layout. `copies` and `ties` look for them.
- Ranks that the call does not reach should get the same norm. `peers` finds out whether they do.
  If they do not, each rank may be doing work of its own, and `verdict` decides which it is.

Ranks exchange their findings through the `store`. The check runs no collective, and never waits
for another rank, since that rank may never make the call.
"""

from gradclip._clip.check.layout_check import LayoutCheck, start_layout_check
from gradclip._clip.check.parameter_sets import Purpose

__all__ = ["LayoutCheck", "Purpose", "start_layout_check"]
