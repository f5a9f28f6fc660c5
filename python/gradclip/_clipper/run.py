"""One Clipper's engine, and the steps that lead from a call to a pending clip."""

import json
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._clipper import replicas, state
from gradclip._clipper.fields import split_fields
from gradclip._clipper.groups import Group
from gradclip._clipper.loss_scale import LossScale, is_stepped_by_scaler, left_on, parameters_of
from gradclip._clipper.pending import OpenStep, PendingClip, fingerprint
from gradclip._clipper.planner import Planner
from gradclip._clipper.report import Report
from gradclip._engine.gradients import Gradients
from gradclip._find.parameters import Found, find
from gradclip._plan.groups import on_own_card
from gradclip._plan.plan import Plan
from gradclip._plan.sharding import ShardingOptions
from gradclip._rules import Rules
from gradclip._rules.running import RunningRule, running

_NO_FIELDS: tuple[str, dict[str, Tensor]] = ("", {})


class Settings(NamedTuple):
    """The Clipper's arguments, which its docstring describes."""

    groups: list[Group]
    sharding: ShardingOptions
    grad_attr: str
    error_if_nonfinite: bool
    max_skips: int | None
    per_parameter: bool
    layers: int | str | Sequence[str] | None
    check_replicas: int | None
    log: str | None
    name: str | None


def listed_optimizers(optimizer: Any) -> list[Any]:
    if optimizer is None:
        return []
    optimizers = list(optimizer) if isinstance(optimizer, list | tuple) else [optimizer]
    for each in optimizers:
        if not callable(getattr(each, "step", None)):
            raise TypeError(f"expected an optimizer, but got a {type(each).__name__}")
    return optimizers


def _new_engine(specs: list[_native.GroupSpec], settings: Settings) -> _native.Engine:
    layers = [settings.layers] if isinstance(settings.layers, str) else settings.layers
    depth = layers if isinstance(layers, int) else None
    patterns = [] if layers is None or isinstance(layers, int) else list(layers)
    counts = {"max_skips": settings.max_skips, "check_replicas": settings.check_replicas}
    for name, count in {**counts, "layers": depth}.items():
        if count is not None and not count >= 1:
            raise ValueError(f"{name} must be 1 or more, or None, but it is {count}")
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError("layers= takes a depth, or patterns for parameters' names")
    return _native.Engine(
        specs,
        bool(settings.per_parameter),
        int(depth or 0),
        list(dict.fromkeys(patterns)),
        settings.log or "",
        settings.name or "",
        math.ceil(min(settings.max_skips or 0, 2**62)),
    )


class Run:
    def __init__(self, model: tuple[list[Any], list[str]], settings: Settings) -> None:
        started = [group.start() for group in settings.groups]
        self._settings = settings
        self._rules = {
            f"{g}/{i}": rule for g, (_, rules) in enumerate(started) for i, rule in enumerate(rules)
        }
        self._orders = frozenset(rule.order for rule in self._rules.values())
        self.engine = _new_engine([spec for spec, _ in started], settings)
        self._open = OpenStep(self.engine)
        self._visitor: tuple[Rules, list[RunningRule]] = (None, [])  # The last `rule=` of a call.
        self._only: list[list[Tensor]] | None = None  # The last `parameters=`.
        self._calls = 0
        self._unloaded: Any = None
        self.set_model(model)
        if settings.log is not None:
            weakref.finalize(self, self.engine.settle, True)  # The last steps may still be unread.

    @property
    def stages(self) -> list[Any]:
        return self._settings.sharding.stages

    def set_model(self, model: tuple[list[Any], list[str]]) -> None:
        self.model, settings = model, self._settings
        by_rows = any(rule.needs.row_norms for rule in self._rules.values())
        self.planner = Planner(model, settings.groups, settings.sharding, self.engine, by_rows)

    def prepare(
        self,
        optimizers: list[Any],
        scaler: Any,
        fields: Mapping[str, Any] | None,
        same_step: bool = False,
        loss_scale: float | Tensor | None = None,
        parameters: list[Tensor] | None = None,
        gradients: Mapping[int, Tensor] | None = None,
        rule: Rules = None,
        error_if_nonfinite: bool | None = None,
        stepped: bool = True,
    ) -> PendingClip:
        if self._unloaded is not None:
            self._load_copied()
        settings, open_step = self._settings, self._open
        attribute = settings.grad_attr
        stepped = stepped and attribute == "grad" and gradients is None
        self._only = None if parameters is None else [list(parameters)]
        further = None
        if stepped and optimizers:
            further = [g["params"] for o in optimizers for g in getattr(o, "param_groups", ())]
        found = find(
            self.planner.items, attribute, named=True, only=self._only, stepped=further,
            grads_by_id=gradients,
        )  # fmt: skip
        plan = self.planner.plan(found)
        # A clip that was decided but never written leaves gradients that are new to the rules.
        again = same_step and open_step.report is not None
        changed = again and not (open_step.written and open_step.fingerprint == fingerprint(found))

        error, scale, known_fields, under_scaler = None, None, _NO_FIELDS, False
        visitors: list[RunningRule] = []
        in_memory: float | Tensor | None = None
        try:  # The other ranks must hear of any of these errors.
            if further and found.tensors.in_model < len(found.tensors.parameters):
                _check_reached(found, optimizers)
            if rule is not None:
                visitors = self._visitors(rule)
            if fields:
                known_fields = split_fields(fields)
            if scaler is not None and scaler.is_enabled():
                scale, under_scaler = LossScale(scaler, optimizers, found), True
                in_memory = self._scale_in_memory(scale, again, changed)
            elif loss_scale is not None:
                on_device = isinstance(loss_scale, Tensor) and not loss_scale.is_cpu
                in_memory = loss_scale.reshape(1).float() if on_device else float(loss_scale)  # type: ignore[union-attr]
            elif optimizers:
                in_memory, under_scaler = left_on(optimizers), is_stepped_by_scaler(optimizers)
        except (TypeError, ValueError, RuntimeError) as bad:
            error = bad

        with on_own_card(found):
            differing = ""
            if settings.check_replicas and not again and found.distributed:
                differing = self._check_replicas(found, plan)
            orders = self._orders | {each.order for each in visitors} if visitors else self._orders
            local = Gradients(found, plan, orders, True, error)
            if scale is not None and local.native.has_float16:
                self.engine.warn("float16", _FLOAT16_WARNING)
            if error_if_nonfinite is None:
                error_if_nonfinite = settings.error_if_nonfinite
            torch.get_num_threads()  # On a new thread, this sizes its OpenMP team.
            native = self.engine.prepare(
                local.native,
                1.0 if in_memory is None else in_memory,
                under_scaler or isinstance(in_memory, Tensor) or in_memory not in (None, 1),
                loss_scale is not None,  # Its framework will ask for the factor or skip at once.
                error_if_nonfinite,
                again,
                changed,
                settings.log is not None and not (found.distributed and dist.get_rank()),
                [each.native for each in visitors],
                *known_fields,
                differing,
            )
        report = open_step.report if native.is_repeat else None
        if report is None:
            norm = native.norm
            if again and not changed and open_step.report is not None:
                norm = open_step.report.norm  # That from before any clipping.
            report = Report(native.report, norm, native.float64, found.device)
        open_step.report, open_step.written = report, False
        open_step.without_scaler = scale is None
        open_step.pass_on_news(stuck=False)
        source = (attribute, gradients)
        return PendingClip(
            native, report, open_step, found, local, source, optimizers, scale, stepped
        )

    def _visitors(self, rule: Rules) -> list[RunningRule]:
        if rule is not self._visitor[0]:
            self._visitor = rule, running(rule)
        return self._visitor[1]

    def _scale_in_memory(self, scale: LossScale, again: bool, changed: bool) -> float | Tensor:
        if changed or not again:
            scale.check_not_mixed()
        elif self._open.without_scaler and scale.is_outstanding:
            raise RuntimeError(
                "clip() saw gradients that were still scaled; call clip(optimizer, scaler=scaler)"
            )
        return scale.in_memory()

    def _check_replicas(self, found: Found, plan: Plan) -> str:
        """As JSON. It counts calls, since ranks that have loaded other states differ in step."""
        self._calls += 1
        if self._calls % (self._settings.check_replicas or 1):
            return ""
        differing = replicas.mismatches(self.planner.items, found, plan, self._settings.sharding)
        if differing:
            self.engine.warn("replicas", replicas.describe(differing))
        return json.dumps(differing) if differing else ""

    def flush(self) -> None:
        self.engine.settle(True)
        self._open.pass_on_news(stuck=True)

    def save(self) -> dict[str, Any]:
        if self._unloaded is not None:
            self._load_copied()
        return state.save(self.engine, self.planner.plan_for_state(self._only), self._rules)

    def load(self, saved: Any, strict: bool) -> None:
        self._unloaded = None
        state.load(self.engine, self.planner.plan_for_state(self._only), self._rules, saved, strict)
        self._open.close()
        self._open.pass_on_news(stuck=False)

    def _load_copied(self) -> None:
        """Not while it is being copied: a model that refers to its Clipper is not yet whole."""
        self.load(self._unloaded, strict=False)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.model, self._settings, self._only, self.save()

    def __setstate__(self, copied: tuple[Any, ...]) -> None:
        Run.__init__(self, *copied[:2])
        self._only, self._unloaded = copied[2:]


def _check_reached(found: Found, optimizers: list[Any]) -> None:
    own = found.tensors.parameters[: found.tensors.in_model]
    if own and set(map(id, own)).isdisjoint(map(id, parameters_of(optimizers))):
        raise ValueError(
            "the optimizer has none of the Clipper's parameters. Build both after wrapping the "
            "model; if the optimizer has master copies, give the Clipper those"
        )


_FLOAT16_WARNING = (
    "these gradients are float16, under a GradScaler. Once unscaled they underflow, and an "
    "optimizer's own float16 arithmetic can turn the weights into NaN. Keep the weights in float32 "
    "and use autocast, or give the optimizer and the Clipper float32 master copies"
)
