"""One Clipper's tracing: it sets the hooks, and gives each step's record to the step's report."""

import os
import weakref
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch.distributed as dist
from torch import Tensor, nn

from gradclip import _native
from gradclip._clip.planner import Planner
from gradclip._clip.trace.gradient_hooks import GradientHooks
from gradclip._clip.trace.judge import Judge, Obstacle, TracedStep, Weight
from gradclip._clip.trace.probes import Probes
from gradclip._clip.trace.probes import _ForwardHook as _ForwardHook  # Pickles look for it here.
from gradclip._clip.trace.readings import HostValues, as_reading
from gradclip._clip.trace.recorder import Describe, Recorder
from gradclip._layout.plan import Plan
from gradclip._torch import fsdp
from gradclip._torch.groups import named_groups, whole_scope
from gradclip._torch.modules import prefixes
from gradclip._torch.names import named_parameters
from gradclip._torch.parameters import ParamsAndGrads, are_modules, is_distributed

# A gradient that several modules add to says nothing about any one of them.
_SHARED_PARAMETER = "(shared)"


class TraceOptions(NamedTuple):
    """The Clipper's keywords for tracing."""

    describe: Describe | None  # A function from a batch to more fields.
    folder: str | None
    most_saved: int

    @classmethod
    def of(
        cls,
        trace: bool | Describe | None,
        save_inputs: str | os.PathLike[str] | None,
        max_saved_inputs: int,
    ) -> "TraceOptions | None":
        """Checks the keywords. Returns None if tracing is off."""
        if not (isinstance(trace, bool | None) or callable(trace)):
            raise TypeError("trace= takes True, False, or a function from a batch to its fields.")
        if not max_saved_inputs >= 1:
            raise ValueError("max_saved_inputs must be 1 or more.")
        if not trace and save_inputs is not None:
            raise ValueError("save_inputs= needs trace=True, which finds the batches to save.")
        if not trace:
            return None
        folder = None if save_inputs is None else os.path.abspath(save_inputs)
        return cls(trace if callable(trace) else None, folder, int(min(max_saved_inputs, 2**31)))


@dataclass(frozen=True)
class TrainerFacts:
    """What an adapter knows about a run, and tracing cannot see by itself.

    Attributes:
        shares_micro_batches: Several ranks work on one micro-batch, in a way that the gradients'
            placements do not show. No culprits are named then.
        reason: What the report says in that case, in place of the usual words.
        notes_batches: Each batch is passed to `note`, though this Clipper may have missed the last.
        models: The models to probe, if the Clipper has been given only their parameters.
        module_names: The names of those models' modules, where they differ from torch's.
    """

    shares_micro_batches: bool = False
    reason: str | None = None
    notes_batches: bool = False
    models: list[nn.Module] = field(default_factory=list)
    module_names: Mapping[nn.Module, str] = field(default_factory=dict)


class PendingTrace:
    """A step whose measurements may still be on a device. Its report concludes it when it is read.

    The engine keeps that report, so this must not refer to the Clipper or to the model.
    """

    def __init__(self, judge: Judge, step: TracedStep, previous: _native.Report | None) -> None:
        self._judge = judge
        self._step = step
        self._previous = previous

    def ready(self) -> bool:
        return self._step.values.ready()

    def conclude(self, norm: float, skip_reason: str, nonfinite: list[str]) -> _native.Trace:
        if self._previous is not None:  # Each step is compared with those before it.
            self._previous.read_trace()
        return self._judge.conclude(self._step, norm, skip_reason, nonfinite)


@dataclass
class _LatestReport:
    """Holds the latest step's report, if its trace may not have been concluded yet."""

    unread: _native.Report | None = None

    def conclude(self) -> None:
        report, self.unread = self.unread, None
        if report is not None:
            report.read_trace()


class Tracer:
    """Traces the steps of one Clipper.

    Attributes:
        has_traced: Whether a step has been traced yet.
    """

    def __init__(self, options: TraceOptions) -> None:
        self.has_traced = False
        self._facts = TrainerFacts()
        self._recorder = Recorder(options.describe, copies_inputs=options.folder is not None)
        self._gradient_hooks = GradientHooks(self._recorder)
        self._probes = Probes(self._recorder)
        self._judge = Judge(options.folder, options.most_saved)
        self._watched: list[int] | None = None  # Identifies the model, parameters and device.
        self._latest = _LatestReport()
        if options.folder is not None:  # The last step may have inputs to save. This runs at exit.
            weakref.finalize(self, self._latest.conclude)

    def note(self, inputs: object, fields: Mapping[str, object]) -> None:
        self._recorder.note(inputs, fields)

    def use_facts(self, facts: TrainerFacts) -> None:
        has_other_models = facts.models != self._facts.models
        self._facts = facts
        self._recorder.is_given_batches |= facts.notes_batches
        if has_other_models and self._watched is not None:
            self._watched = None
            self.watch(self._planner)

    def watch(self, planner: Planner) -> None:
        """Hooks those of the Clipper's parameters and modules that are not hooked yet."""
        self._planner = planner
        everything = planner.find_without_gradients(None)
        watched = [*map(id, planner.items), *map(id, everything.parameters)]
        watched.append(hash(everything.device))
        if watched != self._watched:
            self._watched = watched
            self._look_at_model(everything)

        self._obstacle = self._find_obstacle(everything.parameters)
        self._recorder.counts_model_calls = self._obstacle in (Obstacle.STAGES, Obstacle.MAIN_GRAD)
        self._recorder.follows_grad = not everything.handles and not self._fsdp2_modules
        if self._recorder.counts_model_calls:
            self._gradient_hooks.unhook()
            return
        selected = everything
        if planner.selection is not None:
            selected = planner.find_without_gradients(planner.selection)
        self._gradient_hooks.watch(selected, self._names, self._fsdp2_modules)

    def _look_at_model(self, everything: ParamsAndGrads) -> None:
        """Names the parameters and sets the probes. It runs again when the parameters change."""
        items, parameters = self._planner.items, everything.parameters
        named = named_parameters(items, self._planner.names, everything)
        aliases = _all_names(items) if are_modules(items) else {}
        self._weights = []
        for each in named:
            parameter = parameters[each.owner]
            names = aliases.get(id(parameter), [])
            self._weights.append(Weight(each.name, parameter, each.flat_slice, names))
        self._names = {id(each.parameter): each.name for each in self._weights}
        if not are_modules(items):
            self._probes.watch(self._facts.models, self._facts.module_names)
            self._fsdp2_modules = [] if everything.plain else fsdp.fsdp2_owners(parameters)
            return
        self._probes.watch(items)
        wrappers = everything.wrappers
        self._fsdp2_modules = [each for each in wrappers if any(fsdp.fsdp2_groups([each]))]
        self._names.update(_names_of_joint_gradients(items))

    def _find_obstacle(self, parameters: list[Tensor]) -> Obstacle | None:
        sharding = self._planner.sharding
        if named_groups(sharding.stages, "sharded_over"):
            return Obstacle.STAGES
        if any(hasattr(parameter, "main_grad") for parameter in parameters):
            return Obstacle.MAIN_GRAD
        if any(sharding.mappings):
            return Obstacle.SHARED
        return None

    def close(self) -> None:
        """Takes the hooks off the model. A later step puts them back."""
        self._gradient_hooks.unhook()
        self._probes.unhook()
        self._watched = None
        self.drop_passes()

    def drop_passes(self) -> None:
        """Forgets the passes since the last step."""
        self._recorder.take()
        self._probes.end_step()

    def finish_step(
        self,
        report: _native.Report,
        found: ParamsAndGrads,
        plan: Plan,
        *,
        loss_scale: float | Tensor | None,
        is_full_l2_norm: bool,
        reads_grad: bool,
    ) -> None:
        """Adds the trace to the report of a step's first decision, before any write.

        In a single process it does not wait for a GPU, unless the step is known to be skipped.
        Several ranks conclude the trace at once, and so wait, because reading a report must not
        communicate.

        Args:
            loss_scale: The loss scale of the step's backward passes.
            is_full_l2_norm: The report's norm is of order 2, and leaves no parameter out.
            reads_grad: The Clipper takes the gradients from the parameters' `.grad`.
        """
        scope = self._planner.sharding.scope
        groups = whole_scope(scope) if is_distributed() and scope != "local" else []
        if groups and report.skip_reason == "refused":  # A rank has raised, and will not join.
            self.drop_passes()
            return
        follows_grad = self._recorder.follows_grad and not self._recorder.counts_model_calls
        chunks = self._recorder.take()
        self._probes.end_step()
        self.watch(self._planner)

        scale = as_reading(loss_scale)
        if scale is None:
            scale = 1.0
        readings = [one for chunk in chunks for each in chunk for one in each.readings()]
        obstacle = self._obstacle
        if self._facts.shares_micro_batches or self._gradient_hooks.mixes_micro_batches:
            obstacle = obstacle or Obstacle.SHARED
        step = TracedStep(
            number=report.step,
            rank=dist.get_rank() if is_distributed() else 0,
            groups=groups,
            chunks=chunks,
            loss_scale=scale,
            values=HostValues([scale, *readings]),
            obstacle=obstacle,
            reason=self._facts.reason,
            follows_grad=follows_grad and reads_grad,
            tensor_parallel_mesh=self._gradient_hooks.tensor_parallel_mesh if groups else None,
            has_whole_norm=is_full_l2_norm and not any(one.sharded_over for one in plan.shardings),
            divide_factor=self._gradient_hooks.divide_factor(),
            weights=self._weights,
            modules=self._probes.names,
        )
        report.set_trace(PendingTrace(self._judge, step, self._latest.unread))
        self._latest.unread = report
        self.has_traced = True
        is_known_to_skip = report.is_on_host and bool(report.skip_reason)
        if groups or is_known_to_skip or not step.values.can_arrive_later:
            self._latest.conclude()


def _all_names(roots: list[nn.Module]) -> dict[int, list[str]]:
    """Returns each parameter's names, by its id. A tied weight has several."""
    names = defaultdict(list)
    for module, prefix in prefixes(roots).items():
        for name, parameter in module._parameters.items():
            names[id(parameter)].append(prefix + name)
    return names


def _names_of_joint_gradients(roots: list[nn.Module]) -> dict[int, str]:
    """Names, by id, the parameters whose gradients do not belong to one module's parameter."""
    modules = prefixes(roots)
    uses = Counter(id(each) for module in modules for each in module._parameters.values())
    names = {key: _SHARED_PARAMETER for key, count in uses.items() if count > 1}
    for module, prefix in modules.items():
        for handle in fsdp.fsdp1_handles([module]):
            names[id(handle.flat_param)] = prefix + "flat_param"
    return names
