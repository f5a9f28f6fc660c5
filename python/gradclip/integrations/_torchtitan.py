"""The adapter for torchtitan's Trainer and TrainingEngine.

torchtitan's `Optim._update` clips, checks that the loss and the norm are finite, and steps the
optimizers. gradclip replaces that whole method, because a skipped step must leave out its end.
Before widening the range of versions, compare that method and the optimizers' step hooks.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.distributed.checkpoint import default_planner, state_dict_loader
from torch.distributed.device_mesh import DeviceMesh
from torch.optim import Optimizer

from gradclip import Attachment
from gradclip.integrations._objects import is_a
from gradclip.integrations._stages import resume_from_json, state_of_all_stages
from gradclip.integrations._torchtitan_tracing import check_traceable, note_micro_batches

_STATE_KEY = Attachment.STATE_KEY
# This module's step hook only clears values that are logged. It changes nothing in the model.
_AUXILIARY_LOSS_MODULE = "torchtitan.models.common.aux_loss"
# The buffers in which a router counts its tokens, for the hook that balances the experts.
_ROUTING_BUFFERS = ("tokens_per_expert_E", "required_bias_histogram_EB")


class _OptimizersContainer(Protocol):
    """torchtitan's one optimizer, whose `step` runs its own hooks and steps all of `optimizers`."""

    optimizers: list[Optimizer]
    _optimizer_step_pre_hooks: dict[int, Callable[..., object]]
    _optimizer_step_post_hooks: dict[int, Callable[..., object]]

    def step(self) -> None: ...


class _ParallelismContext(Protocol):
    """The run's device meshes."""

    def get_optional_mesh(self, name: str, /) -> DeviceMesh | None:
        """Returns None if that kind of parallelism is off."""


class _OptimConfig(Protocol):
    """The recipe's `optim` section."""

    max_norm: float


class _Optim(Protocol):
    """torchtitan's `Optim`, whose `step` calls `_run_update` and then the schedulers."""

    config: _OptimConfig
    gradient_clipper: object
    optimizers: _OptimizersContainer
    parallelism_context: _ParallelismContext
    pp_has_last_stage: bool
    # This is `_update`, unless the update is captured in a graph. It returns the gradient norm.
    _run_update: Callable[[Tensor], Tensor]

    def _update(self, loss: Tensor, /) -> Tensor: ...


class _Checkpointer(Protocol):
    """torchtitan's `CheckpointManager`. It saves and loads each entry of `states`."""

    states: dict[str, object]


class _TrainingEngine(Protocol):
    """torchtitan's `TrainingEngine`. It also has a `checkpointer`, if checkpoints are on."""

    optim: _Optim
    model_parts: list[nn.Module]
    num_completed_steps: int


def install(attachment: Attachment, trainer: _TrainingEngine) -> None:
    """Attaches to a TrainingEngine, or to a Trainer, which keeps its engine in `engine`."""
    attachment.require_version("torchtitan", "0.4", "0.5")
    engine: _TrainingEngine = getattr(trainer, "engine", trainer)
    attachment.require(engine, "optim", "model_parts", "num_completed_steps")
    optim = engine.optim
    attachment.claim(optim)
    attachment.require(optim, "_run_update", "_update", "gradient_clipper", "optimizers")
    attachment.require_stock_clip("torchtitan", optim.gradient_clipper, "clip_grad_norm_")
    attachment.require_stock_clip("torchtitan", optim, "_update")
    checkpointer: _Checkpointer | None = getattr(engine, "checkpointer", None)
    _check_supported(optim, checkpointer)
    if attachment.traces:
        check_traceable(attachment, engine)

    pipeline_group = _process_group(optim, "pp")
    layout_keywords = {}
    if pipeline_group is not None:
        layout_keywords["sharded_over"] = pipeline_group
    # This raises for a bad layout now, and not at the first step.
    attachment.clipper("0", engine.model_parts, **layout_keywords).is_sharded()

    def update(local_loss: Tensor) -> Tensor:
        return _clip_and_step(attachment, engine, layout_keywords, local_loss)

    attachment.set(optim, "_run_update", update)
    if attachment.traces:
        note_micro_batches(attachment, engine, layout_keywords)
    metrics_processor = getattr(trainer, "metrics_processor", None)  # Only a Trainer has one.
    if metrics_processor is not None:
        _add_metrics(attachment, metrics_processor)
    if checkpointer is not None:
        _add_state_to_checkpoints(attachment, checkpointer, pipeline_group)


def _check_supported(optim: _Optim, checkpointer: _Checkpointer | None) -> None:
    if optim._run_update != optim._update:
        raise RuntimeError(
            "gradclip cannot clip under torchtitan when the update is captured in a graph, because "
            "a captured update cannot skip a step. Turn off optim.enable_accelerator_graph, which "
            "is optim.enable_cuda_graph in torchtitan 0.4."
        )
    if optim._update.__qualname__ != "Optim._update":
        raise RuntimeError(
            f"gradclip cannot clip under torchtitan with {type(optim).__name__}, which has an "
            "update of its own."
        )
    if checkpointer is not None and not is_a(checkpointer, "torchtitan", "CheckpointManager"):
        raise RuntimeError(
            f"gradclip cannot clip under torchtitan with {type(checkpointer).__name__}. Use "
            "torchtitan's default CheckpointManager."
        )


# The step.


def _clip_and_step(
    attachment: Attachment,
    engine: _TrainingEngine,
    layout_keywords: Mapping[str, object],
    local_loss: Tensor,
) -> Tensor:
    """Takes the place of `Optim._update`. Returns the gradient norm."""
    optim = engine.optim
    loss = _global_loss(optim, local_loss)

    container = optim.optimizers
    hook_modules = _modules_of_step_hooks(container)
    # The hooks of torchtitan's models read no gradients. With no other hooks, the inner optimizers
    # can be given the factor and the skip flag. Otherwise the gradients are clipped in place.
    optimizers: list[object] = [container]
    if all(module.startswith("torchtitan.models.") for module in hook_modules):
        optimizers = list(container.optimizers)
    hooks_learn_from_batch = bool(hook_modules - {_AUXILIARY_LOSS_MODULE})

    def step_container(optimizer: object) -> None:
        if optimizer is not optimizers[0]:
            return  # The first call has stepped all of the container's optimizers.
        # A fused optimizer has this flag while the decision is still on the GPU.
        is_skipped = vars(optimizer).get("found_inf", 0) != 0
        # torchtitan stops the run for such a loss. If the gradients are finite, so does gradclip.
        message = "Loss is not finite. Stopping before the update."
        torch._assert_async(loss.isfinite() | is_skipped, message)
        if hooks_learn_from_batch and is_skipped:  # Only here does the host wait for the flag.
            return
        container.step()

    report = attachment.step(
        "0",
        engine.model_parts,
        optimizers,
        limit=optim.config.max_norm,
        layout_keywords=layout_keywords,
        fields={"trainer_step": engine.num_completed_steps + 1, "loss": loss},
        step=step_container,
    )
    if (report.ready or hooks_learn_from_batch) and report.skipped:
        _forget_batch(engine.model_parts)
    return report.norm


def _modules_of_step_hooks(container: _OptimizersContainer) -> set[str]:
    """Returns the names of the modules that define the container's step hooks.

    A `step` that has been overridden or wrapped counts as a hook.
    """
    hooks = [*container._optimizer_step_pre_hooks.values()]
    hooks += container._optimizer_step_post_hooks.values()
    if getattr(container.step, "__qualname__", "") != "OptimizersContainer.step":
        hooks.append(container.step)
    return {getattr(hook, "__module__", None) or "" for hook in hooks}


def _process_group(optim: _Optim, mesh_name: str) -> ProcessGroup | None:
    mesh = optim.parallelism_context.get_optional_mesh(mesh_name)
    if mesh is None:
        return None
    return mesh.get_group()


def _global_loss(optim: _Optim, local_loss: Tensor) -> Tensor:
    """Returns the step's loss on every rank. Each rank of the last stage has a share of it.

    These all-reduces replace the two with which torchtitan checks that the loss is finite.
    """
    loss = local_loss.detach().sum(dtype=torch.float32)
    if optim.pp_has_last_stage:
        mesh_names = ["loss", "pp"]
    else:
        mesh_names = ["pp"]
        loss.zero_()
    for mesh_name in mesh_names:
        group = _process_group(optim, mesh_name)
        if group is not None:
            dist.all_reduce(loss, group=group)
    return loss


def _forget_batch(model_parts: list[nn.Module]) -> None:
    """Clears what the forward pass collected for the optimizer's hooks, which a skip leaves out.

    The next step would otherwise balance the experts, or clip queries and keys, by a bad batch.
    """
    for model_part in model_parts:
        for name, buffer in model_part.named_buffers():
            if name.endswith(_ROUTING_BUFFERS):
                buffer.zero_()
        for module in model_part.modules():
            reset_auxiliary_loss = getattr(module, "_reset_accumulators", None)
            if reset_auxiliary_loss is not None:
                reset_auxiliary_loss()
            attention_logits = getattr(module, "max_attention_logits_H", None)
            if attention_logits is not None:
                attention_logits.clear()


# Metrics and checkpoints.


def _add_metrics(attachment: Attachment, metrics_processor: object) -> None:
    """Adds gradclip's metrics to each entry that torchtitan sends to its loggers."""

    def log(
        original: Callable[..., None],
        *args: object,
        extra_metrics: Mapping[str, object] | None = None,
        **kwargs: object,
    ) -> None:
        all_metrics = dict(extra_metrics or {})
        for name, value in _metrics_since_last_entry(attachment).items():
            all_metrics[f"gradclip/{name}"] = value
        original(*args, extra_metrics=all_metrics, **kwargs)

    if hasattr(metrics_processor, "log_async"):
        attachment.wrap(metrics_processor, "log_async", log)
    else:  # This is its name in torchtitan 0.4.
        attachment.wrap(metrics_processor, "log", log)


def _metrics_since_last_entry(attachment: Attachment) -> dict[str, float]:
    metrics: dict[str, float] = {}
    if attachment.report is not None:
        metrics.update(attachment.report.metrics())
    metrics.pop("grad_norm", None)  # torchtitan logs the norm itself.
    recent = attachment.recent()
    if recent["steps"]:
        metrics["skipped_steps"] = recent["skipped"]
        metrics["clipped_share"] = recent["clipped"] / recent["steps"]
    if recent["largest_norm"] is not None:
        metrics["largest_norm"] = recent["largest_norm"]
    return metrics


@dataclass
class _CheckpointEntry:
    """gradclip's entry in the checkpointer's `states`.

    The state is saved as one string, because a distributed checkpoint loads only into keys that
    already exist, and a rule that has just been built has none of its learned keys.
    """

    attachment: Attachment
    pipeline_group: ProcessGroup | None

    def state_dict(self) -> dict[str, str]:
        return {"json": state_of_all_stages(self.attachment, self.pipeline_group)}

    def load_state_dict(self, state: Mapping[str, str]) -> None:
        raise RuntimeError("gradclip's state is restored by the checkpointer's own load().")


def _add_state_to_checkpoints(
    attachment: Attachment, checkpointer: _Checkpointer, pipeline_group: ProcessGroup | None
) -> None:
    def load_checkpoint(
        original: Callable[..., None],
        states: dict[str, object],
        checkpoint_id: str,
        **kwargs: object,
    ) -> None:
        """Loads gradclip's entry by itself, because a checkpoint may not have one."""
        if _STATE_KEY in states:  # The key is absent if only the weights are being loaded.
            saved = {_STATE_KEY: {"json": ""}}
            planner = default_planner.DefaultLoadPlanner(allow_partial_load=True)
            state_dict_loader.load(saved, checkpoint_id=checkpoint_id, planner=planner)
            resume_from_json(attachment, saved[_STATE_KEY]["json"] or None)
        other_states = {key: state for key, state in states.items() if key != _STATE_KEY}
        original(other_states, checkpoint_id, **kwargs)

    attachment.wrap(checkpointer, "_load_checkpoint", load_checkpoint)
    checkpointer.states[_STATE_KEY] = _CheckpointEntry(attachment, pipeline_group)
    attachment.on_detach(lambda: checkpointer.states.pop(_STATE_KEY, None))
