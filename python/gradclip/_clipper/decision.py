"""One step: measures all groups together, then runs each one's rules."""

import math
from collections.abc import Sequence

from torch import Tensor

from gradclip._backends.base import CPU, Question, Scalar, Verdict, as_tensor
from gradclip._clipper.catalog import Catalog, GroupSpec
from gradclip._clipper.group import Group
from gradclip._clipper.parts import ORDERS, parts_of
from gradclip._clipper.report import Facts, GroupFacts, Parts
from gradclip._flow.find import Found
from gradclip._flow.gradients import Gradients
from gradclip._flow.layout import Layout
from gradclip._flow.measure import Job, Meter, keeps_float64
from gradclip._rules import Value


class Decision:
    """Construction measures, and raises if a rank refuses. Nothing is written before `run_rules`.

    `specs` has one entry for each group of the catalog.
    """

    def __init__(
        self,
        found: Found,
        layout: Layout,
        catalog: Catalog,
        specs: Sequence[GroupSpec],
        scale: Scalar,
        *,
        on_host: bool,
        unsplit: bool,
    ) -> None:
        self.found, self._layout, self._scale = found, layout, scale
        # A rank with no parameter in one of the caller's groups still joins its collectives.
        present = range(len(specs) - (not catalog.members[-1]))
        self._specs = [specs[g] for g in present]
        self._runners = [runner for spec in self._specs for runner in spec.runners or ()]
        self._gradients = [
            Gradients(
                catalog.found(g, found),
                layout.shares and catalog.select(g, layout.shares),
                writable=True,
                clamped=any(isinstance(runner.rule, Value) for runner in specs[g].runners or ()),
                refusal=layout.refusal,
            )
            for g in present
        ]
        self._adaptive = any(runner.on_host for runner in self._runners)
        self._meter = Meter(self._gradients, layout, on_host or self._adaptive)
        if self._meter.device == CPU:
            self._scale = scale = float(scale)
        self._groups = [
            Group(each, catalog.members[g], catalog.names[g], layout, self._meter, scale, unsplit)
            for g, each in zip(present, self._gradients, strict=True)
        ]
        self._ruled = [(g, s) for g, s in zip(self._groups, self._specs, strict=True) if s.runners]
        self._order = self._runners[0].order
        self._parts_order = self._order if self._order in ORDERS else 2.0
        self._total, self.skip = self._measure()
        self._norms = [group.norm(next(iter(group.verdicts))) for group, _ in self._ruled]

    def _measure(self) -> tuple[Verdict, bool | Tensor]:
        counted = [group.gradients for group, _ in self._ruled]
        question = Question(self._order, float64=keeps_float64(counted, self._layout))
        # The first job covers every gradient. Its pass serves the others, and keeps the parts.
        census = Job(self._gradients, Question(self._parts_order), parts=True)
        firsts = [(group, spec.runners[0].order) for group, spec in self._ruled if spec.runners]
        apart = firsts if len(firsts) > 1 else []
        jobs = [census, Job(counted, question), *(group.job(order) for group, order in apart)]
        # Across ranks both are sent, since only some may have an optimizer with further parameters.
        if not self._layout.axes and len(counted) == len(self._gradients) and self._order in ORDERS:
            jobs = [Job(counted, question, parts=True), *jobs[2:]]
        verdicts = self._meter.run(jobs)
        total = verdicts[-len(apart) - 1]
        for (group, order), verdict in zip(firsts, verdicts[-len(firsts) :], strict=True):
            group.verdicts[order] = verdict
        # No factor follows from a norm past the range of the widest dtype.
        skip = (verdicts[0].skip != 0) | (total.wide == math.inf)
        for group in self._groups:
            group.skip = skip
        return total, skip

    def parts(self, wanted: bool, cheap: bool) -> Parts | None:
        """Call it before `run_rules`. Unless `wanted`, they serve to name non-finite parameters,
        or are `cheap`: had only if that takes no collective."""
        names = [name for group in self._groups for name in group.names]
        axes = self._layout.axes
        unseen = isinstance(self.skip, Tensor) or any(axis.device_type != "cpu" for axis in axes)
        if not (wanted or unseen or self.skip or (cheap and not axes)):
            return None
        order, layout = self._parts_order, self._layout
        values = parts_of(self._meter, layout, self._gradients, order, names if wanted else None)
        ruled = [
            bool(s.runners) for g, s in zip(self._groups, self._specs, strict=True) for _ in g.names
        ]
        return Parts(values, order, names, ruled, whole=wanted or not layout.by_parameter)

    def run_rules(self) -> None:
        if self._adaptive and self.skip:
            return
        for group, spec in self._ruled:
            for runner in spec.runners or ():
                runner.run(group)

    def worth_handing_off(self) -> bool:
        """Whether that would spare a pass or a wait, and a float32 can hold the divisor."""
        if isinstance(self.skip, Tensor):
            return True
        units = [float(group.unit) for group in self._groups]
        return not self.skip and any(unit != 1 for unit in units) and min(units) > 1e-38

    def hand_off(self) -> Scalar:
        """Leaves the last write to the caller: returns the factor that all gradients still need."""
        if len(self._groups) == 1:
            return self._groups[0].unit
        for group in self._groups:
            if group.scale is not self._scale:  # One was unscaled to be clamped, so all are.
                self.write()
                return 1.0
        for group in self._groups:
            group.write(unscale=False)
        return 1 / self._scale

    def write(self, unscale: bool = True) -> None:
        if isinstance(self.skip, Tensor) or not self.skip:
            for group in self._groups:
                group.write(unscale)

    def norm(self) -> Tensor:
        norm, scale = self._total.norm, self._scale
        if self._order != 0 and (isinstance(scale, Tensor) or scale != 1):
            norm = as_tensor(self._total.wide / scale, norm.device).to(norm.dtype)
        return norm.to(self.found.device)

    def facts(self, parts: Parts | None) -> Facts:
        groups = [
            GroupFacts(spec.name, norm, group.limit, group.factor, group.clipped)
            for (group, spec), norm in zip(self._ruled, self._norms, strict=True)
        ]
        empty = all(grad is None for grad in self.found.grads)
        return Facts(self.norm(), self.skip, self._scale, groups, parts, empty)
