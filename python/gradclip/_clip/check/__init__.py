"""Checks the layout against the gradients, in the first calls on some parameters.

- `copies`: inside a call that communicates, what the layout takes for copies must be equal.
- `peers`: ranks that train together must come to the same norm, by the same rule.
- `wrappers`: what DDP says outright must not contradict the call.

None of them uses a collective, or waits for another rank, since that rank may never call.
"""

from gradclip._clip.check.watch import GIVEN_NORM, Watch, watch

__all__ = ["GIVEN_NORM", "Watch", "watch"]
