"""Turns one step's record into the report's entries: culprits, origin and noise scale.

The judging itself is in C++ (src/diagnose). This module reads the tensors, lets the ranks compare
their findings, and saves inputs.
"""

import enum
import math
import pickle
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._clip.trace.notes import fields_as_json
from gradclip._clip.trace.readings import HostValues, Reading, largest_magnitude
from gradclip._clip.trace.record import MicroBatch, without_discarded_passes
from gradclip._clip.trace.saved_inputs import save_inputs
from gradclip._native import Phase
from gradclip._torch.groups import ReduceGroup, named_groups, ranks_of
from gradclip._torch.tensors import local_tensor


class Obstacle(enum.Enum):
    """A reason why the norms of single micro-batches cannot be measured."""

    STAGES = "a micro-batch's gradient is spread over pipeline stages"
    MAIN_GRAD = "the gradients are accumulated in main_grad, where no hook sees them"
    SHARED = "ranks share micro-batches in a way that gradclip cannot follow"


class Weight(NamedTuple):
    name: str
    parameter: Tensor
    flat_slice: slice | None  # Its place in a flat parameter of FSDP1.
    aliases: list[str]  # Its name in each module that holds it.


@dataclass(slots=True)
class TracedStep:
    """What the Judge needs of one step on this rank."""

    number: int
    rank: int
    groups: list[ReduceGroup]  # Together they span the ranks that train together.
    chunks: list[list[MicroBatch]]  # As `Recorder.take` returns them.
    loss_scale: Reading
    values: HostValues  # Of the loss scale, and of the micro-batches' `readings`.
    obstacle: Obstacle | None
    reason: str | None  # An adapter's own words for `Obstacle.SHARED`.
    follows_grad: bool  # The parameters' `.grad` shows which passes were discarded.
    tensor_parallel_mesh: Any
    has_whole_norm: bool  # The report's norm is the L2 norm of all that was traced.
    divide_factor: float | None  # The ranks' sum was divided by this, and not by their number.
    weights: list[Weight]
    modules: set[str]  # The names of the probed modules.


class _Totals(NamedTuple):
    """The numbers that the ranks add up in every step."""

    suspects: float
    nonfinite: float
    micro_batches: float
    with_several_passes: float
    sum_of_squares: float
    replicas: float
    stages: float
    main_grad: float
    shared: float

    def obstacle(self) -> Obstacle | None:
        counts = zip(Obstacle, (self.stages, self.main_grad, self.shared), strict=True)
        return next((obstacle for obstacle, count in counts if count), None)


@dataclass(slots=True)
class _Findings:
    """What one rank tells the others in a suspect step. For a sound rank it is empty."""

    rank: int
    culprits: list[_native.Culprit] = field(default_factory=list)
    only_batch: str = ""
    origins: list[_native.Origin] = field(default_factory=list)  # One for each model chunk.
    weights: list[_native.NonfiniteWeight] = field(default_factory=list)
    origin_by_gradients: _native.Origin | None = None


class Judge:
    """Judges a run's steps, which must come in their order."""

    def __init__(self, folder: str | None, most_saved: int) -> None:
        self._folder = folder
        self._saves_left = most_saved
        self._culprit_judge = _native.CulpritJudge()
        self._noise = _native.NoiseScale()

    def conclude(
        self, step: TracedStep, norm: float, skip_reason: str, nonfinite: list[str]
    ) -> _native.Trace:
        """Returns a step's trace, given its report's entries. It communicates over its groups."""
        if step.follows_grad:
            step.chunks = [without_discarded_passes(each, step.values) for each in step.chunks]
        micro_batches = [each for chunk in step.chunks for each in chunk]
        measured, norms = _measure_micro_batches(step, micro_batches)
        tokens = [_count_tokens(each, step.values) for each in measured]
        self._culprit_judge.start_step(list(map(_native.MicroBatchSize, norms, tokens)))

        is_overflow = skip_reason == "overflow"
        losses = (loss for each in micro_batches for loss in each.losses())
        has_nonfinite_loss = not math.isfinite(step.values.worst(losses))
        own = _Totals(
            suspects=self._culprit_judge.has_suspect(),
            nonfinite=is_overflow or skip_reason == "nonfinite" or has_nonfinite_loss,
            micro_batches=len(measured),
            with_several_passes=sum(len(each.backwards) > 1 for each in measured),
            sum_of_squares=sum(each * each for each in norms),
            replicas=_speaks_for_replica(step),
            stages=step.obstacle is Obstacle.STAGES,
            main_grad=step.obstacle is Obstacle.MAIN_GRAD,
            shared=step.obstacle is Obstacle.SHARED,
        )
        totals = _Totals(*_sum_over(step.groups, list(own)))
        obstacle = totals.obstacle()

        trace = _native.Trace()
        has_suspects = bool(totals.suspects) and obstacle is None
        if has_suspects or totals.nonfinite:
            findings = _Findings(step.rank)
            if has_suspects:
                self._find_culprits(step, measured, totals, findings, is_overflow=is_overflow)
            if totals.nonfinite:
                _find_origin(step, nonfinite, norms, findings, is_overflow=is_overflow)
            everyones = _gather(step.groups, findings)
            only_rank = _join(everyones, trace, has_stages=bool(totals.stages))
            self._save_blamed(step, trace, only_rank, is_overflow=is_overflow)

        if obstacle is not None:
            trace.culprits_unknown = obstacle.value
            if obstacle is Obstacle.SHARED and step.reason is not None:
                trace.culprits_unknown = step.reason
            return trace
        trace.traced_ranks = round(totals.replicas)
        # The squared norms of a micro-batch's several passes add up to its own only roughly.
        if step.has_whole_norm and not trace.culprits and not totals.with_several_passes:
            norm_of_sum = norm * (step.divide_factor or totals.replicas)
            self._noise.add(totals.micro_batches, totals.sum_of_squares, norm_of_sum * norm_of_sum)
        trace.noise_scale = self._noise.value()
        return trace

    def _find_culprits(
        self,
        step: TracedStep,
        measured: list[MicroBatch],
        totals: _Totals,
        findings: _Findings,
        *,
        is_overflow: bool,
    ) -> None:
        judge = self._culprit_judge
        histogram = _sum_over(step.groups, judge.histogram())
        findings.culprits = judge.culprits(step.rank, histogram, is_overflow)
        for culprit in findings.culprits:
            culprit.fields = fields_as_json(measured[culprit.micro_batch].all_fields())
        is_alone = totals.micro_batches == 1 and not findings.culprits and not is_overflow
        if is_alone and judge.first_has_risen():
            findings.only_batch = fields_as_json(measured[0].all_fields())

    def _save_blamed(
        self,
        step: TracedStep,
        trace: _native.Trace,
        only_rank: int | None,
        *,
        is_overflow: bool,
    ) -> None:
        """Saves this rank's blamed inputs. All ranks count all files, so that the cap holds."""
        if self._folder is None:
            return
        places: list[tuple[int | None, int | None]] = []
        origin = trace.origin
        if origin is not None and origin.micro_batch is not None:
            is_ordinary_overflow = is_overflow and origin.phase is Phase.BACKWARD
            if not is_ordinary_overflow:
                places.append((origin.rank, origin.micro_batch))
        if not is_overflow:
            places += [(culprit.rank, culprit.micro_batch) for culprit in trace.culprits]
        if only_rank is not None:
            places.append((only_rank, 0))

        for rank, index in list(dict.fromkeys(places))[: self._saves_left]:
            self._saves_left -= 1
            if rank != step.rank or index is None:
                continue
            path = Path(self._folder, f"step{step.number}-rank{rank}-micro_batch{index}.pt")
            # Of several model chunks, the one that was called first has the batch itself.
            candidates = [chunk[index] for chunk in step.chunks if index < len(chunk)]
            _save(min(candidates, key=_start_of), path)


def _start_of(micro_batch: MicroBatch) -> int:
    return min((forward.number for forward in micro_batch.forwards()), default=0)


def _speaks_for_replica(step: TracedStep) -> bool:
    """Returns whether this rank is the first of those that work on its micro-batches."""
    mesh = step.tensor_parallel_mesh
    return mesh is None or step.rank == min(ranks_of(mesh))


def _measure_micro_batches(
    step: TracedStep, micro_batches: list[MicroBatch]
) -> tuple[list[MicroBatch], list[float]]:
    """Returns the micro-batches that this rank judges, and their norms without the loss scale."""
    if step.obstacle is not None:
        return [], []
    squares = []
    for micro_batch in micro_batches:
        norms = (each for backward in micro_batch.backwards for each in backward.norms)
        values = ((step.values[each.norm], each.shards) for each in norms)
        squares.append(sum(norm * norm * shards for norm, shards in values))
    mesh = step.tensor_parallel_mesh
    if mesh is not None:
        # A replicated gradient counts once, and a sharded gradient with all its shards.
        squares = [each / mesh.size() for each in _sum_over(named_groups(mesh, "mesh"), squares)]
    if not _speaks_for_replica(step):
        return [], []
    scale = step.values[step.loss_scale]
    return micro_batches, [math.sqrt(each) / scale if scale else 0.0 for each in squares]


def _count_tokens(micro_batch: MicroBatch, values: HostValues) -> float:
    if micro_batch.tokens is None:
        return 1.0
    return max(1.0, values[micro_batch.tokens])


def _find_origin(
    step: TracedStep,
    nonfinite: list[str],
    norms: list[float],
    findings: _Findings,
    *,
    is_overflow: bool,
) -> None:
    """Reads the probes and scans the weights, and adds what they show to `findings`."""
    calls = [call for chunk in step.chunks for each in chunk for call in each.calls()]
    shards = _readable_shards(step.weights)
    weights = {name: largest_magnitude(shard) for name, shard in shards.items()}
    values = HostValues([*weights.values(), *(one for call in calls for one in call.readings())])

    # For each module, it is enough to keep one weight with a NaN and one with an infinity.
    by_module: dict[tuple[str | None, bool], _native.NonfiniteWeight] = {}
    called = {call.module for call in calls}
    for weight in step.weights:
        if weight.name not in weights or math.isfinite(values[weights[weight.name]]):
            continue
        for name in (weight.name, *weight.aliases):
            module = _module_of(name, step.modules)
            # If its module was probed, that probe decides whether a weight's NaN has done harm.
            has_unprobed_nan = math.isnan(values[weights[weight.name]]) and module not in called
            found = _native.NonfiniteWeight(weight.name, module, step.rank, has_unprobed_nan)
            by_module.setdefault((module, has_unprobed_nan), found)
    findings.weights = list(by_module.values())

    for chunk in step.chunks:
        probed = [_probed(each, step.values, values) for each in chunk]
        if is_overflow and findings.culprits:  # There is only one chunk then.
            findings.culprits = _without_ordinary_overflows(findings.culprits, norms, probed)
        origin = _native.find_origin(probed, step.rank, is_overflow)
        if origin is None or origin.micro_batch is None:
            continue
        origin.fields = fields_as_json(chunk[origin.micro_batch].all_fields())
        findings.origins.append(origin)

    # Without hooks on the parameters, a NaN that reaches no activation shows only in the report.
    modules = {_module_of(name, step.modules) for name in nonfinite}
    if step.obstacle in (Obstacle.STAGES, Obstacle.MAIN_GRAD) and calls and len(modules) == 1:
        findings.origin_by_gradients = _native.Origin(Phase.BACKWARD, modules.pop() or None)


def _without_ordinary_overflows(
    culprits: list[_native.Culprit], norms: list[float], probed: list[_native.ProbedMicroBatch]
) -> list[_native.Culprit]:
    """Drops the non-finite culprits, unless their NaN began before the loss scale was applied."""
    kept = []
    for culprit in culprits:
        origin = _native.find_origin([probed[culprit.micro_batch]], 0, is_overflow=True)
        began_earlier = origin is not None and origin.phase is not Phase.BACKWARD
        if began_earlier or math.isfinite(norms[culprit.micro_batch]):
            kept.append(culprit)
    return kept


def _readable_shards(weights: list[Weight]) -> dict[str, Tensor]:
    """Returns this rank's shards by name, without lazy, quantized or offloaded weights."""
    readable = {}
    for weight in weights:
        if torch.nn.parameter.is_lazy(weight.parameter):
            continue
        shard = _shard_of(weight)
        is_plain = type(shard) is Tensor and shard.layout is torch.strided
        is_float = shard.is_floating_point() and shard.itemsize > 1
        if is_plain and is_float and not shard.is_meta and shard.untyped_storage().nbytes() > 0:
            readable[weight.name] = shard
    return readable


def _shard_of(weight: Weight) -> Tensor:
    # ZeRO-3 keeps a parameter's shard in `ds_tensor`.
    shard = local_tensor(getattr(weight.parameter, "ds_tensor", weight.parameter)).detach()
    return shard if weight.flat_slice is None else shard[weight.flat_slice]


def _module_of(parameter: str, modules: set[str]) -> str | None:
    """Returns the name of the innermost probed module that holds a parameter."""
    name = parameter
    while name:
        name = name.rpartition(".")[0]
        if name in modules:
            return name
    return None


def _probed(
    micro_batch: MicroBatch, step_values: HostValues, probe_values: HostValues
) -> _native.ProbedMicroBatch:
    norms = (each for backward in micro_batch.backwards for each in backward.norms)
    return _native.ProbedMicroBatch(
        [call.on_host(probe_values) for call in micro_batch.calls()],
        [each.parameter for each in norms if not math.isfinite(step_values[each.norm])],
        has_nonfinite_loss=not math.isfinite(step_values.worst(micro_batch.losses())),
    )


def _join(findings: list[_Findings], trace: _native.Trace, *, has_stages: bool) -> int | None:
    """Fills in the trace from all ranks' findings. Returns the rank of its `only_batch`, if any."""
    origins = [origin for each in findings for origin in each.origins]
    if not origins:
        origins = [each.origin_by_gradients for each in findings if each.origin_by_gradients]
    weights = [weight for each in findings for weight in each.weights]
    trace.origin = origin = _native.earliest_origin(origins, weights, has_stages)
    if origin is not None and origin.phase is Phase.WEIGHTS:
        return None  # Every micro-batch has a NaN then, and none is at fault.
    trace.culprits = _native.worst_culprits([one for each in findings for one in each.culprits])
    for each in findings:
        if each.only_batch:
            trace.only_batch = each.only_batch
            return each.rank
    return None


def _sum_over(groups: list[ReduceGroup], numbers: list[float]) -> list[float]:
    if not groups or not numbers:
        return numbers
    message = torch.tensor(numbers, dtype=torch.float64, device="cpu")
    for group in groups:
        group.all_reduce(message)
    sums: list[float] = message.tolist()
    return sums


def _gather(groups: list[ReduceGroup], own: _Findings) -> list[_Findings]:
    """Returns the findings of all ranks that have any, by rising rank."""
    known = [] if own == _Findings(own.rank) else [own]
    for group in groups:
        lists: list[Any] = [None] * len(group.ranks)
        dist.all_gather_object(lists, known, group.group())
        known = [each for of_rank in lists for each in of_rank]
    return sorted(known, key=lambda each: each.rank)


def _save(micro_batch: MicroBatch, path: Path) -> None:
    """Saves a micro-batch's inputs. A failure only warns, because it must not end the run."""
    batches = micro_batch.batches()
    copies = [batch.copy for batch in batches if batch.copy is not None]
    if not batches:
        problem = "it has not seen them. Pass the batch to note(), as its first argument."
    elif len(copies) < len(batches):
        problem = "it has dropped them, because later micro-batches of the step took the memory."
    else:
        random_state = micro_batch.random_state()
        try:
            save_inputs(copies, random_state, path)
        except (OSError, TypeError, AttributeError, RuntimeError, pickle.PicklingError) as error:
            problem = str(error)
        else:
            if random_state is None:
                warnings.warn(
                    "gradclip has saved a batch without its random state, so dropout will not "
                    "repeat. Call note(batch) before the forward pass, and note(loss=loss) after.",
                    stacklevel=1,
                )
            return
    warnings.warn(f"gradclip cannot save a culprit's inputs: {problem}", stacklevel=1)
