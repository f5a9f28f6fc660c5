"""The adapter for Accelerate. Its clip methods clip, and each prepared optimizer heeds the skip.

The user may clip any set of parameters, and later steps each optimizer. Each set has a Clipper of
its own. Under DeepSpeed, the engine clips and steps inside `accelerator.backward` instead.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradclip import Attachment, Norm, Report, get_total_norm
from gradclip._torch.batch_norm import remember_statistics
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.parameters import IdentitySet
from gradclip._torch.tensors import is_empty_on_some_rank, local_tensor
from gradclip.integrations._accelerate.protocols import AcceleratedOptimizer, Accelerator
from gradclip.integrations._accelerate.unprepared import UnpreparedCheck
from gradclip.integrations._driver import ClipArguments, Closure, StepDriver, StepMethod, StepResult
from gradclip.integrations._loss_scale import ScalerUpdates
from gradclip.integrations._objects import is_a
from gradclip.integrations._xla import XlaSteps

if TYPE_CHECKING:
    from gradclip.integrations._deepspeed.engine import EngineHooks

_LAYOUT_OPTIONS = (
    "sharded_over",
    "replicated_over",
    "averaged_over",
    "scope",
    "layout",
    "grad_attr",
)


class TrainerHooks(Protocol):
    """What the adapter asks of a trainer that clips and steps through the Accelerator."""

    def model(self) -> nn.Module:
        """Returns the model that the trainer trains. It does not always prepare that model."""

    def limit(self) -> float:
        """Returns the trainer's limit, for a step before which nobody has clipped."""

    def step_number(self) -> int:
        """Returns the trainer's number for the coming step."""

    def before_step(self) -> None:
        """Runs before each optimizer step."""

    def was_skipped(self, report: Report) -> bool:
        """Returns what to tell the trainer about a step that a device has yet to decide."""


class _LazySkip:
    """Stands for `report.skipped`, and makes the host wait only if somebody tests it."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def __bool__(self) -> bool:
        return self._report.skipped

    def __repr__(self) -> str:
        return repr(bool(self))


class _Selection(NamedTuple):
    """The parameters of one call to clip, and how they relate to the prepared optimizers."""

    arguments: ClipArguments
    is_subset: bool  # The call leaves out parameters that its optimizers train.
    unprepared: list[Tensor]  # These have a gradient, but no prepared optimizer.


class AcceleratorHooks:
    """Hooks one Accelerator, and all the optimizers that it prepares."""

    def __init__(
        self, attachment: Attachment, accelerator: Accelerator, trainer: TrainerHooks | None = None
    ) -> None:
        _check_accelerator(attachment, accelerator)
        self._attachment = attachment
        self._accelerator = accelerator
        self._trainer = trainer

        kind = accelerator.distributed_type.value
        self._is_deepspeed = kind == "DEEPSPEED"
        self._xla = None
        # Under XLA's FSDP, the gradients count as averaged from the start.
        if kind == "XLA" and not accelerator.gradient_state.is_xla_gradients_synced:
            self._xla = XlaSteps()
        self._unprepared = None
        if attachment.rule is not None and trainer is None and not self._is_deepspeed:
            self._unprepared = UnpreparedCheck(accelerator)
            attachment.on_detach(self._unprepared.close)

        parallelism = getattr(accelerator, "parallelism_config", None)
        if any(getattr(parallelism, size, 1) > 1 for size in ("cp_size", "sp_size")):
            attachment.declare_shared_micro_batches()

        attachment.wrap(accelerator, "clip_grad_norm_", self._clip_grad_norm)
        attachment.wrap(accelerator, "clip_grad_value_", self._clip_grad_value)
        attachment.wrap(accelerator, "backward", self._backward)
        for name in ("prepare", "prepare_model", "prepare_optimizer"):
            attachment.wrap(accelerator, name, self._prepare)
        attachment.wrap(accelerator, "free_memory", self._free_memory)
        self._own_clip = accelerator.clip_grad_norm_
        self._unhook_prepared = attachment.undo_point()
        self._begin_run()

    # Preparing. A run lasts until `free_memory`, which a Trainer calls whenever it starts to train.

    def _begin_run(self) -> None:
        self._driver = StepDriver(self._attachment, self._arguments_for)
        self._scaler_updates = ScalerUpdates()
        self._accumulated_loss: Tensor | float = 0.0
        self._engine: EngineHooks | None = None
        self._report_before_run = self._attachment.report
        self._hook_prepared()

    def _free_memory(self, original: Callable[..., object], *objects: object) -> object:
        """Lets go of the run's models and optimizers, as Accelerate does."""
        self._scaler_updates.before_backward()
        self._attachment.release()
        self._unhook_prepared()
        if self._xla is not None:
            self._xla = XlaSteps()
        if self._unprepared is not None:
            self._unprepared.close()
        # Accelerate collects garbage, so nothing here may refer to the old run by then.
        self._driver, self._engine = StepDriver(self._attachment, self._arguments_for), None
        result = original(*objects)
        self._begin_run()
        return result

    def _prepare(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        prepared = original(*args, **kwargs)
        self._hook_prepared()
        return prepared

    def _hook_prepared(self) -> None:
        remember_statistics(self._accelerator._models)
        if self._is_deepspeed:
            self._hook_engine()
            return
        attachment = self._attachment
        for wrapper in self._accelerator._optimizers:
            if attachment.holder(wrapper) is not attachment:
                _refuse_step_in_backward(_unwrapped(wrapper))
                attachment.require(wrapper, "_is_overflow")
                attachment.wrap(wrapper, "step", partial(self._step, wrapper))
                attachment.wrap(wrapper, "zero_grad", partial(self._zero_grad, wrapper))
                self._driver.watch(_unwrapped(wrapper), self._step_raw_optimizer)
        if self._unprepared is not None:
            self._unprepared.look_again()

    def _hook_engine(self) -> None:
        attachment = self._attachment
        engine = getattr(self._accelerator.deepspeed_engine_wrapped, "engine", None)
        if engine is None or not engine.optimizer or attachment.holder(engine) is attachment:
            return
        from gradclip.integrations._deepspeed.engine import EngineHooks

        self._engine = EngineHooks(attachment, engine)
        self._engine.ask(None if self._trainer is None else self._trainer.limit())
        for wrapper in self._accelerator._optimizers:
            # The wrapper looks for the `overflow` attribute only once, when it is made.
            vars(wrapper)["__has_overflow__"] = True
            vars(wrapper.optimizer).setdefault("overflow", False)

    def _models(self) -> list[nn.Module]:
        """Returns the models that give the parameters their names and their layout."""
        models = list(self._accelerator._models)
        if not models and self._trainer is not None:
            return [self._trainer.model()]  # It has wrapped the model itself, or in an earlier run.
        return models

    def _optimizers(self) -> list[Optimizer]:
        """Returns the raw optimizers that have been prepared. Their order gives their keys."""
        return [_unwrapped(each) for each in self._accelerator._optimizers]

    # The backward pass.

    def _backward(self, original: Callable[..., object], loss: Tensor, **kwargs: object) -> object:
        if self._attachment.options.get("log") is not None and loss.dim() == 0:
            # Transformers divides by the number of micro-batches itself, and says so to DeepSpeed.
            self._log_loss(loss, is_divided=not kwargs.get("scale_wrt_gas", True))
        if self._xla is not None:
            self._xla.before_backward()
        self.note(loss=loss)
        if self._accelerator.scaler is not None:
            self._scaler_updates.before_backward()
        self._driver.before_backward()
        result = original(loss, **kwargs)
        if self._unprepared is not None:
            self._unprepared.after_backward()
        return result

    def _log_loss(self, loss: Tensor, *, is_divided: bool) -> None:
        accelerator, fields = self._accelerator, self._attachment.fields
        divisor = 1 if is_divided else accelerator.gradient_accumulation_steps
        total = self._accumulated_loss + local_tensor(loss.detach() / divisor)
        self._accumulated_loss = 0.0 if accelerator.sync_gradients else total
        if self._trainer is not None:
            fields["trainer_step"] = self._trainer.step_number()
        fields["loss"] = total

    def note(self, inputs: object = None, /, **fields: object) -> None:
        """Describes the coming micro-batch, for tracing."""
        attachment = self._attachment
        if not attachment.traces:
            return
        optimizers = self._optimizers()
        is_first_step = attachment.report is self._report_before_run
        if is_first_step and not self._is_deepspeed and len(optimizers) == 1:
            # It is clear which Clipper will step, and it must see the first backward pass.
            arguments = self._arguments_for(optimizers[0])
            attachment.clipper(arguments["key"], arguments["default_model"])
        attachment.note(inputs, **fields)

    # Clipping.

    def defer_clip_to_step(self, model: nn.Module, wrapper: AcceleratedOptimizer) -> bool:
        """Leaves a trainer's clip to the step, if that is the same clip. Returns whether it is."""
        accelerator = self._accelerator
        if accelerator.clip_grad_norm_ is not self._own_clip:
            return False  # Whoever has wrapped that method expects it to be called.
        if self._is_deepspeed or accelerator._optimizers != [wrapper]:
            return False
        if self._driver.has_open_clips():
            return False
        # Transformers asks twice in a step, and one look at the parameters is enough.
        if not self._driver.has_deferred_clip() and not _steps_all_of(wrapper.optimizer, model):
            return False
        self._driver.defer_clip_to_step({"limit": self._limit()})
        return True

    def _clip_grad_norm(
        self,
        _: object,
        parameters: Tensor | Iterable[Tensor],
        max_norm: float,
        norm_type: float = 2,
    ) -> Tensor | float | None:
        if self._is_deepspeed:
            return self._norm_from_deepspeed(max_norm, "norm", norm_type)
        if not self._accelerator.sync_gradients:
            return self._norm_so_far(_as_list(parameters), norm_type)
        return self._clip(_as_list(parameters), max_norm, "norm", norm_type)

    def _clip_grad_value(
        self, _: object, parameters: Tensor | Iterable[Tensor], clip_value: float
    ) -> None:
        if self._is_deepspeed:
            self._norm_from_deepspeed(clip_value, "value", 2)
        elif self._accelerator.sync_gradients:
            self._clip(_as_list(parameters), clip_value, "value", 2)

    def _clip(
        self, parameters: list[Tensor], limit: float, algorithm: str, norm_type: float
    ) -> Tensor:
        if self._xla is not None:
            for optimizer in self._optimizers():
                self._xla.average(optimizer)
        if not parameters:
            self._attachment.warn_once("`parameters` is empty, so nothing is clipped.")
        arguments, is_subset, unprepared = self._select(parameters)
        if limit == math.inf and (is_subset or self._attachment.wants_limit):
            return self._measure(arguments, norm_type)

        arguments.update({"limit": limit, "algorithm": algorithm, "norm_type": norm_type})
        pending = self._driver.clip(arguments)
        if unprepared and pending.report.skipped:
            # Their optimizer cannot be told to skip, but it passes over a missing gradient.
            for parameter in unprepared:
                parameter.grad = None
            if not pending.optimizers:
                pending.close()
        return pending.report.norm

    def _select(self, parameters: list[Tensor]) -> _Selection:
        """Finds the optimizers that a clip reaches, and the key of its Clipper.

        The key has ``index:start`` for each such optimizer. `start` is the position of the clip's
        first parameter in that optimizer, or 0 if the clip has all that the optimizer trains.
        Checkpoints store the key, so freezing a layer must not change it. If two clips of one step
        begin at the same parameter but differ, the later key ends in a plus sign.
        """
        prepared = self._optimizers()
        selected, in_optimizers = IdentitySet(parameters), IdentitySet()
        reached, places, is_subset = [], [], False
        for index, optimizer in enumerate(prepared):
            own = parameters_of([optimizer])
            if not selected.has_any(own):
                continue
            start = 0
            if any(each.requires_grad for each in selected.missing(own)):
                start = next(at for at, each in enumerate(own) if each in selected)
                is_subset = True
            reached.append(optimizer)
            places.append(f"{index}:{start}")
            in_optimizers.add_all(own)

        key = ",".join(places)
        while self._is_open_for_others(key, parameters):
            key += "+"
        name = None
        if is_subset or key.endswith("+"):
            name = f"optimizer {key}"
        elif len(reached) < len(prepared):
            name = f"optimizer {key.replace(':0', '')}".strip()
        unprepared = [each for each in in_optimizers.missing(parameters) if each.grad is not None]
        return _Selection(self._arguments(key, name, reached, parameters), is_subset, unprepared)

    def _is_open_for_others(self, key: str, parameters: list[Tensor]) -> bool:
        """Returns whether this step already has a clip of other parameters under this key."""
        earlier = self._driver.open_clip(key)
        if earlier is None or not key:
            return False
        return _trained_ids(earlier["parameters"]) != _trained_ids(parameters)

    def _arguments_for(self, optimizer: Optimizer) -> ClipArguments:
        """Returns the clip of all of one optimizer's parameters, by the trainer's limit."""
        prepared = self._optimizers()
        index = prepared.index(optimizer)
        name = f"optimizer {index}" if len(prepared) > 1 else None
        arguments = self._arguments(f"{index}:0", name, [optimizer], parameters_of([optimizer]))
        arguments["limit"] = self._limit()
        return arguments

    def _arguments(
        self, key: str, name: str | None, optimizers: list[Optimizer], parameters: list[Tensor]
    ) -> ClipArguments:
        return {
            "key": key,
            "default_model": self._models() or parameters,
            "optimizer": optimizers,
            "layout_keywords": {"name": name},
            "parameters": parameters,
            "scaler": self._accelerator.scaler if optimizers else None,
        }

    def _limit(self) -> float:
        return math.inf if self._trainer is None else self._trainer.limit()

    def _measure(self, arguments: ClipArguments, norm_type: float) -> Tensor:
        """Returns a norm without beginning a step, for one layer or for a rule without a limit."""
        model: Any = self._attachment.model
        if model is None:
            model = arguments["default_model"]
        options = self._attachment.options
        layout = {name: options[name] for name in _LAYOUT_OPTIONS if name in options}
        pending = Attachment(Norm(math.inf, norm_type), **layout).prepare(
            "",
            model,
            arguments["optimizer"],
            scaler=arguments["scaler"],
            parameters=arguments["parameters"],
        )
        return pending.apply().norm

    def _norm_so_far(self, parameters: list[Tensor], norm_type: float) -> Tensor:
        """Returns the norm of what this rank has accumulated. It does not write or communicate."""
        grads = [each.grad for each in parameters if each.grad is not None]
        norm = get_total_norm(grads, norm_type, scope="local")
        scaler = self._accelerator.scaler
        if scaler is None or not grads:
            return norm
        return norm / scaler.scale(torch.ones((), device=self._accelerator.device))

    def _norm_from_deepspeed(self, limit: float, algorithm: str, norm_type: float) -> float | None:
        """Returns the norm of the step that DeepSpeed has taken inside `accelerator.backward`."""
        report, engine = self._attachment.report, self._engine
        if engine is None or report is None:
            return None
        asks_to_clip = 0 < limit < math.inf and not self._attachment.rule_may_clip
        is_another_clip = (limit, algorithm, norm_type) != engine.settings
        if asks_to_clip and is_another_clip and self._accelerator.sync_gradients:
            raise ValueError(
                f"DeepSpeed has already stepped, with the limit {engine.settings[0]} from its "
                f"config. To clip by {algorithm} at {limit}, set that in the config, or give "
                "attach a rule that clips so."
            )
        return float(report.norm)

    # Stepping.

    def _step(
        self, wrapper: AcceleratedOptimizer, original: StepMethod, closure: Closure | None = None
    ) -> None:
        accelerator = self._accelerator
        if not accelerator.sync_gradients or wrapper not in accelerator._optimizers:
            original(closure)
            return
        if self._trainer is not None:
            self._trainer.before_step()
        optimizer, scaler = _unwrapped(wrapper), accelerator.scaler
        # Under a scaler, Accelerate's own step would unscale the gradients again.
        method = original if scaler is None else optimizer.step
        if self._xla is None:
            report = self._driver.step(optimizer, method, closure=closure).report
        else:
            report = self._step_on_xla(self._xla, wrapper, method, closure).report
        if report is None:
            return
        if scaler is not None:
            self._scaler_updates.after_step(scaler, self._optimizers())
        if report.ready:
            wrapper._is_overflow = report.skipped
        elif self._trainer is not None:
            wrapper._is_overflow = self._trainer.was_skipped(report)
        else:
            wrapper._is_overflow = _LazySkip(report)

    def _step_on_xla(
        self,
        xla: XlaSteps,
        wrapper: AcceleratedOptimizer,
        method: StepMethod,
        closure: Closure | None,
    ) -> StepResult:
        optimizer, state = _unwrapped(wrapper), wrapper.gradient_state
        closure = xla.average_before_step(optimizer, closure)
        state.is_xla_gradients_synced = True  # Otherwise Accelerate's step would average again.
        try:
            return self._driver.step(optimizer, method, closure=closure)
        finally:
            state.is_xla_gradients_synced = False
            xla.end_step()

    def _step_raw_optimizer(
        self, optimizer: Optimizer, method: StepMethod, /, *args: object, **kwargs: object
    ) -> StepResult:
        """Serves a user who steps the optimizer inside the wrapper, and who updates any scaler."""
        if optimizer not in self._optimizers():
            return StepResult(method(*args, **kwargs), None)
        return self._driver.step(optimizer, method, *args, **kwargs)

    def _zero_grad(
        self, wrapper: AcceleratedOptimizer, original: StepMethod, *args: object, **kwargs: object
    ) -> object:
        if self._accelerator.sync_gradients:
            optimizer = _unwrapped(wrapper)
            self._driver.drop(optimizer)  # The user may have dropped the step, on seeing its norm.
            if self._xla is not None:
                self._xla.forget(optimizer)
        return original(*args, **kwargs)


def _check_accelerator(attachment: Attachment, accelerator: Accelerator) -> None:
    attachment.require(accelerator, "_optimizers", "_models", "scaler")
    kind = accelerator.distributed_type.value
    if kind == "MEGATRON_LM":
        raise RuntimeError(f"gradclip cannot attach to Accelerate's {kind} mode. Use a Clipper.")
    if kind == "XLA" and accelerator.scaler is not None:
        raise RuntimeError("gradclip cannot clip on XLA under a GradScaler. Use bf16.")
    stop_checking = attachment.undo_point()
    attachment.require_stock_clip("accelerate", accelerator, "clip_grad_norm_", "clip_grad_value_")
    if kind == "DEEPSPEED":  # It steps before those methods are called, so later patches are idle.
        stop_checking()


def _refuse_step_in_backward(optimizer: Optimizer) -> None:
    """Raises RuntimeError for the optimizers whose own `step` does nothing."""
    if is_a(optimizer, "transformers", "LayerWiseDummyOptimizer"):
        cure = (
            "Use gradclip.clip_in_backward in place of attach, or choose the same optimizer "
            "without '_layerwise'."
        )
    elif is_a(optimizer, "lomo_optim", "Lomo") or is_a(optimizer, "lomo_optim", "AdaLomo"):
        cure = "Choose another optimizer, or use LOMO's own clipping without gradclip."
    else:
        return
    raise RuntimeError(
        f"{type(optimizer).__name__} moves the weights during the backward pass, before the norm "
        f"is known, so gradclip could neither clip nor skip a step. {cure}"
    )


def _unwrapped(wrapper: AcceleratedOptimizer) -> Optimizer:
    """Returns the raw optimizer. Preparing an optimizer again may have wrapped it again."""
    optimizer = wrapper.optimizer
    if isinstance(optimizer, type(wrapper)):
        return _unwrapped(optimizer)
    return optimizer


def _steps_all_of(optimizer: Optimizer, model: nn.Module) -> bool:
    """Returns whether the optimizer trains exactly the model's parameters, on every rank."""
    parameters = list(model.parameters())
    if any(map(is_empty_on_some_rank, parameters)):
        return False  # The comparison below could come out differently on that rank.
    return _trained_ids(parameters) == _trained_ids(parameters_of([optimizer]))


def _trained_ids(parameters: Iterable[Tensor]) -> set[int]:
    return {id(each) for each in parameters if each.requires_grad}


def _as_list(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, Tensor):
        return [parameters]
    return list(parameters)


def install(attachment: Attachment, accelerator: Accelerator) -> None:
    """Attaches to an Accelerator whose training loop is the user's own."""

    def save(models: object, weights: object, folder: str) -> None:
        if accelerator.project_configuration.save_on_each_node:
            is_writer = accelerator.is_local_main_process
        else:
            is_writer = accelerator.is_main_process
        if is_writer:
            attachment.save_in(folder)

    def load(models: object, folder: str) -> None:
        attachment.resume_from(folder)

    attachment.on_detach(accelerator.register_save_state_pre_hook(save).remove)
    attachment.on_detach(accelerator.register_load_state_pre_hook(load).remove)
    AcceleratorHooks(attachment, accelerator)
