"""Refuses the steps that would go wrong under DDP's `join()`."""

import weakref
from typing import Any

from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from gradclip._layout.plan import Plan
from gradclip._torch import wrappers
from gradclip._torch.parameters import ParamsAndGrads


class JoinCheck:
    """Looks for a `Join` context in every step, since a run may enter one at any time."""

    def __init__(self) -> None:
        self._steps = 0
        self._plan: Plan | None = None
        self._wrappers: list[weakref.ref[DistributedDataParallel]] = []
        self._ended_joins: dict[int, object] = {}  # Their settings, by the joinable's id.

    def run(
        self,
        items: list[Any],
        found: ParamsAndGrads,
        plan: Plan,
        optimizers: list[Optimizer],
        *,
        needs_every_rank: bool,
    ) -> None:
        """Raises RuntimeError if a rank may run out of data, and this step cannot do without it.

        Args:
            needs_every_rank: Whether the Clipper learns, traces or compares replicas.
        """
        joinables: list[object] = list(optimizers)
        if needs_every_rank:
            joinables += self._ddp_modules(items, found, plan)
        if any(map(self._is_joining, joinables)):
            raise RuntimeError(
                "Under join(), a rank that has run out of data takes no part in a step. So it "
                "would miss what an adaptive rule learns, the messages of trace= and "
                "check_replicas=, and a sharded optimizer's skip. Give all ranks equally many "
                "batches, or use Norm with a plain optimizer and without those two settings."
            )

    def _ddp_modules(
        self, items: list[Any], found: ParamsAndGrads, plan: Plan
    ) -> list[DistributedDataParallel]:
        self._steps += 1
        modules = [module for reference in self._wrappers if (module := reference()) is not None]
        if plan is not self._plan:
            self._plan = plan
            modules = wrappers.ddp_modules_in(items) or modules
        if not modules and self._wrappers:
            self._steps = 1  # The wrapper has been dropped, and may have been replaced.
        # The Clipper may have been given bare parameters. The search for their wrapper is slow,
        # so it is made in steps 1, 2, 4, 8 and so on.
        if not modules and not plan.communicates and self._steps.bit_count() == 1:
            modules = wrappers.ddp_modules_around(found.parameters)
        self._wrappers = [weakref.ref(module) for module in modules]
        return modules

    def _is_joining(self, joinable: object) -> bool:
        settings = wrappers.join_settings(joinable)
        if settings is None or settings is self._ended_joins.get(id(joinable)):
            return False
        if wrappers.is_held_by_join(joinable):
            return True
        self._ended_joins[id(joinable)] = settings
        return False
