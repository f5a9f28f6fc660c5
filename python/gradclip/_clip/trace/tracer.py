"""One Clipper's tracing: from notes and backward passes to a step's culprits."""

import json
import math
import os
import pickle
import warnings
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from gradclip import _native
from gradclip._clip.planner import Planner
from gradclip._clip.trace import notes
from gradclip._clip.trace.culprits import Past, RankParts, culprits, is_suspect, joined
from gradclip._clip.trace.noise import NoiseScale
from gradclip._clip.trace.passes import Pass, Passes
from gradclip._layout.plan import Plan
from gradclip._torch import fsdp
from gradclip._torch.groups import ReduceGroup, named_groups, whole_scope
from gradclip._torch.parameters import ParamsAndGrads, are_modules, is_distributed

_MOST_FORWARDS = 16
_LEAST_COHERENCE = 1e-4  # A sum so far below its terms has been unscaled, unknown to gradclip.


class TraceOptions(NamedTuple):
    describe: Callable[[Any], Mapping[str, Any]] | None  # From a batch to more fields.
    folder: str | None
    most_saved: int

    @classmethod
    def of(cls, trace: Any, save_inputs: Any, max_saved_inputs: int) -> "TraceOptions | None":
        """From the Clipper's keywords. None if tracing is off."""
        if not (isinstance(trace, bool | None) or callable(trace)):
            raise TypeError("trace= takes True, False, or a function from a batch to its fields")
        if not max_saved_inputs >= 1:
            raise ValueError("max_saved_inputs must be 1 or more")
        if not trace and save_inputs is not None:
            raise ValueError("save_inputs= needs trace=True, which finds the batches to save")
        folder = None if save_inputs is None else os.path.abspath(save_inputs)
        return cls(trace if callable(trace) else None, folder, max_saved_inputs) if trace else None


class _Coming:
    """What is known of the next backward pass."""

    def __init__(self, options: TraceOptions) -> None:
        self._options = options
        self._fields: dict[str, Any] = {}
        self._inputs: Any = None
        self._is_given = False
        self._forwards: list[Any] = []  # The inputs of each since the last pass.

    def note(self, inputs: Any, fields: Mapping[str, Any]) -> None:
        kept = notes.kept_fields(fields)
        if inputs is not None:
            self._describe(inputs)
            self._is_given = True
        self._fields.update(kept)

    def see_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_recomputed = torch._C._current_graph_task_id() != -1
        if torch.is_grad_enabled() and not is_recomputed and not self._is_given:
            alone = args[0] if len(args) == 1 and not kwargs else (args, kwargs)
            self._describe(alone if args else kwargs)
            self._forwards = [*self._forwards[1 - _MOST_FORWARDS :], self._inputs]

    def _describe(self, inputs: Any) -> None:
        if self._options.describe is not None:
            self._fields.update(notes.kept_fields(self._options.describe(inputs)))
        if self._options.folder is not None:
            self._inputs = notes.kept_inputs(inputs)

    def begin(self) -> Pass:
        is_one_of_several = len(self._forwards) > 1 and not self._is_given
        begun = Pass(self._fields, self._forwards if is_one_of_several else self._inputs)
        self._fields, self._inputs, self._is_given, self._forwards = {}, None, False, []
        return begun


class _ForwardHook:
    """It does nothing in compiled code, in a copy of the model, or once its tracer has gone."""

    def __init__(self, coming: _Coming | None = None) -> None:
        self._coming = weakref.ref(coming) if coming else lambda: None

    def __call__(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not torch.compiler.is_compiling() and (coming := self._coming()) is not None:
            coming.see_forward(args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ForwardHook, ()


class Tracer:
    def __init__(self, options: TraceOptions) -> None:
        self._options = options
        self.has_traced = False
        self._coming = _Coming(options)
        self._passes = Passes(self._coming.begin)
        self._past, self._noise = Past(), NoiseScale()
        self._saved = 0
        self._found_modules: tuple[int, list[Any]] = (-1, [])
        self._forward_hooks: dict[Any, Any] = {}
        weakref.finalize(self, _remove, self._forward_hooks)

    def note(self, inputs: Any, fields: Mapping[str, Any]) -> None:
        self._passes.close_failed_pass()
        self._coming.note(inputs, fields)

    def watch(self, planner: Planner) -> None:
        """Hooks those of the Clipper's parameters and modules that are not hooked yet."""
        if named_groups(planner.sharding.stages, "sharded_over"):
            raise ValueError(
                "trace= cannot follow a micro-batch across pipeline stages; leave it out"
            )
        self._planner, self._scope = planner, planner.sharding.scope
        items, found = planner.items, planner.find_without_gradients(planner.selection)
        parameters = found.tensors.parameters
        if any(hasattr(parameter, "main_grad") for parameter in parameters):
            raise ValueError(
                "trace= cannot see gradients that are accumulated in main_grad, as Megatron's are. "
                "Leave it out"
            )
        modules = are_modules(items)
        if not modules and not found.tensors.plain and self._found_modules[0] != len(parameters):
            self._found_modules = len(parameters), fsdp.fsdp2_owners(parameters)
        wrappers = found.tensors.wrappers if modules else self._found_modules[1]
        self._passes.watch(found, [each for each in wrappers if any(fsdp.fsdp2_groups([each]))])
        wants_inputs = self._options.describe is not None or self._options.folder is not None
        for module in items if modules and wants_inputs else ():
            if module not in self._forward_hooks:
                hook = _ForwardHook(self._coming)
                handle = module.register_forward_pre_hook(hook, with_kwargs=True)
                self._forward_hooks[module] = handle

    def close(self) -> None:
        self._passes.unhook()
        self.drop_passes()
        _remove(self._forward_hooks)

    def drop_passes(self) -> None:
        self._passes.take()

    def finish_step(
        self,
        report: _native.Report,
        found: ParamsAndGrads,
        plan: Plan,
        *,
        loss_scale: float | torch.Tensor | None,
        is_full_l2_norm: bool,
        reads_grad: bool,
    ) -> None:
        """Adds the culprits to the report of a step's first decision, before any write.

        It waits for the device, and communicates.

        Args:
            loss_scale: The loss scale of the step's backward passes.
            is_full_l2_norm: The report's norm is of order 2, and leaves no parameter out.
            reads_grad: The Clipper takes the gradients from the parameters' `.grad`.
        """
        if report.skip_reason == "refused":  # Another rank has raised, and will not join.
            self.drop_passes()
            return
        # The noise scale needs the norm of all that has been traced, averaged in a known way.
        is_whole = is_full_l2_norm and not any(each.sharded_over for each in plan.shardings)
        entries = self._conclude(
            report.step,
            1.0 if loss_scale is None else float(loss_scale),
            report.norm if is_whole else math.nan,
            is_overflow=report.skip_reason == "overflow",
            in_grad=reads_grad and not found.handles,
        )
        report.set_trace(json.dumps(entries, separators=(",", ":")))
        self.has_traced = True
        self.watch(self._planner)

    def _conclude(
        self, step: int, scale: float, norm: float, is_overflow: bool, in_grad: bool
    ) -> dict[str, Any]:
        """The report's entries for the passes since the last step. It communicates.

        Args:
            scale: The loss scale of those passes.
            norm: That of their sum, of order 2; NaN if that is not known.
            in_grad: Each pass has added to the parameters' own `.grad`, as it does without
            sharding.
        """
        passes, team = self._passes.take(in_grad), self._passes.together
        size = len(team) or 1
        squares = [each.sum_of_squares(size) / scale**2 for each in passes]
        level = self._past.level()
        self._past.add(squares)
        suspects = [i for i, each in enumerate(squares) if is_suspect(each, level)]

        groups = whole_scope(self._scope) if is_distributed() and self._scope != "local" else []
        sums = [len(suspects), len(passes) / size, sum(squares), 1 / size]
        message = torch.tensor(sums, dtype=torch.float64, device="cpu")
        for group in groups:
            group.all_reduce(message)
        any_suspect, count, total, replicas = message.tolist()

        entries: dict[str, Any] = {"culprits": []}
        rank = dist.get_rank() if is_distributed() else 0
        blamed: list[dict[str, Any]] = []
        if any_suspect:
            fields = {i: notes.as_json(passes[i].fields) for i in suspects}
            own = RankParts(min(team, default=rank), squares, level, fields)
            parts = joined(_gathered(own, groups))
            # Where all parts overflow, the loss scale is too high, as it is meant to be at times.
            if not is_overflow or any(math.isfinite(part.norm) for part in parts):
                blamed = entries["culprits"] = culprits(parts)
            if blamed:
                entries["traced_ranks"] = round(replicas)
            elif len(parts) == 1 and parts[0].has_risen:
                entries["only_batch"] = parts[0].fields
                blamed = [parts[0]._asdict()]
        for each in () if is_overflow else blamed:
            self._save(step, each, passes[each["micro_batch"]] if each["rank"] == rank else None)

        square_of_sum = (norm * self._passes.reduction_divisor(round(replicas))) ** 2
        is_sound = not entries["culprits"] and _LEAST_COHERENCE * total < square_of_sum < math.inf
        if is_sound and round(count) > 1:
            self._noise.add(count, total, square_of_sum)
        if (noise_scale := self._noise.value()) is not None:
            entries["noise_scale"] = noise_scale
        return entries

    def _save(self, step: int, culprit: dict[str, Any], own: Pass | None) -> None:
        """All ranks count, so that the cap holds for the whole run."""
        folder = self._options.folder
        if folder is None or self._saved >= self._options.most_saved:
            return
        self._saved += 1
        if own is None:
            return
        name = f"step{step}-rank{culprit['rank']}-micro_batch{culprit['micro_batch']}.pt"
        try:
            if own.inputs is None:
                raise TypeError(
                    "it has not seen them; pass the batch to note(), as its first argument"
                )
            notes.save_inputs(own.inputs, Path(folder, name))
        except (OSError, TypeError, AttributeError, RuntimeError, pickle.PicklingError) as error:
            warnings.warn(f"gradclip cannot save a culprit's inputs: {error}", stacklevel=1)


def _gathered(own: RankParts, groups: list[ReduceGroup]) -> list[RankParts]:
    known = [own]
    for group in groups:
        lists: list[Any] = [None] * len(group.ranks)
        dist.all_gather_object(lists, known, group.group())
        known = [each for its in lists for each in its]
    return known


def _remove(handles: dict[Any, Any]) -> None:
    while handles:
        handles.popitem()[1].remove()
