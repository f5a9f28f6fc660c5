"""torchtitan's Trainer and TrainingEngine. gradclip takes the place of their `Optim`'s update."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.checkpoint import default_planner, state_dict_loader

from gradclip import Attachment
from gradclip.integrations._objects import is_a
from gradclip.integrations._stages import resume_from_json, state_of_all_stages

_KEY = Attachment.STATE_KEY
_AUXILIARY_LOSS = "torchtitan.models.common.aux_loss"  # Its hook only clears what gets logged.


def install(attachment: Attachment, trainer: Any) -> None:
    attachment.require_version("torchtitan", "0.4", "0.4")
    engine = getattr(trainer, "engine", trainer)
    attachment.require(engine, "optim", "model_parts", "num_completed_steps")
    optim = engine.optim
    attachment.claim(optim)
    attachment.require(optim, "_run_update", "_update", "gradient_clipper", "optimizers")
    attachment.require_stock_clip("torchtitan", optim.gradient_clipper, "clip_grad_norm_")
    attachment.require_stock_clip("torchtitan", optim, "_update")
    _check_supported(engine)
    pipeline_group = _group(optim, "pp")
    layout = {} if pipeline_group is None else {"sharded_over": pipeline_group}
    attachment.clipper("0", engine.model_parts, **layout).is_sharded()

    def update(local_loss: Tensor) -> Tensor:
        loss = _global_loss(optim, local_loss)

        container = optim.optimizers
        hooks = _homes_of_hooks(container)
        # The optimizers inside can be handed the factor and the skip, if no hook reads gradients.
        is_known = all(home.startswith("torchtitan.models.") for home in hooks)
        optimizers = list(container.optimizers) if is_known else [container]
        learns_from_batch = bool(hooks - {_AUXILIARY_LOSS})

        def step(optimizer: Any) -> None:
            if optimizer is not optimizers[0]:
                return  # The container has stepped them all.
            skip = vars(optimizer).get("found_inf", 0) != 0
            # torchtitan stops here. With finite gradients, gradclip has no cause to skip instead.
            message = "Loss is not finite. Stopping before the update."
            torch._assert_async(loss.isfinite() | skip, message)
            if not (learns_from_batch and skip):
                container.step()

        report = attachment.step(
            "0",
            engine.model_parts,
            optimizers,
            limit=optim.config.max_norm,
            layout_keywords=layout,
            fields={"trainer_step": engine.num_completed_steps + 1, "loss": loss},
            step=step,
        )
        if (report.ready or learns_from_batch) and report.skipped:
            _forget_batch(engine.model_parts)
        return report.norm

    attachment.set(optim, "_run_update", update)
    if hasattr(trainer, "metrics_processor"):
        _add_metrics(attachment, trainer.metrics_processor)
    if hasattr(engine, "checkpointer"):
        _add_state(attachment, engine.checkpointer, pipeline_group)


def _check_supported(engine: Any) -> None:
    optim, checkpointer = engine.optim, getattr(engine, "checkpointer", None)
    obstacles = {
        "optim.enable_cuda_graph: a captured update cannot skip a step": (
            optim._run_update != optim._update
        ),
        f"{type(optim).__name__}, which has an update of its own": (
            optim._update.__qualname__ != "Optim._update"
        ),
        f"{type(checkpointer).__name__}; use torchtitan's default CheckpointManager": (
            checkpointer is not None and not is_a(checkpointer, "torchtitan", "CheckpointManager")
        ),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise RuntimeError(f"gradclip cannot clip under torchtitan with {obstacle}")


def _homes_of_hooks(container: Any) -> set[str]:
    """The modules that define what its step runs, beside its optimizers' own steps."""
    hooks = [*container._optimizer_step_pre_hooks.values()]
    hooks += container._optimizer_step_post_hooks.values()
    if getattr(container.step, "__qualname__", "") != "OptimizersContainer.step":
        hooks.append(container.step)
    return {getattr(hook, "__module__", None) or "" for hook in hooks}


def _group(optim: Any, mesh_name: str) -> Any:
    mesh = optim.parallelism_context.get_optional_mesh(mesh_name)
    return None if mesh is None else mesh.get_group()


def _global_loss(optim: Any, local_loss: Tensor) -> Tensor:
    """Each rank of the last stage has its share. These all-reduces replace torchtitan's two."""
    loss = local_loss.detach().sum(dtype=torch.float32)
    if not optim.pp_has_last_stage:
        loss.zero_()
    for mesh_name in ("loss", "pp") if optim.pp_has_last_stage else ("pp",):
        if (group := _group(optim, mesh_name)) is not None:
            dist.all_reduce(loss, group=group)
    return loss


def _forget_batch(model_parts: list[torch.nn.Module]) -> None:
    """Clears what the forward pass collected for the optimizer's hooks, which a skip leaves out.

    The next step would otherwise balance the experts, or clip queries and keys, by a bad batch.
    """
    for part in model_parts:
        for name, buffer in part.named_buffers():
            if name.endswith(("tokens_per_expert_E", "required_bias_histogram_EB")):
                buffer.zero_()
        for module in part.modules():
            getattr(module, "_reset_accumulators", lambda: None)()
            getattr(module, "max_attention_logits_H", []).clear()


def _add_metrics(attachment: Attachment, metrics_processor: Any) -> None:
    def log(original: Any, *args: Any, extra_metrics: Any = None, **kwargs: Any) -> None:
        metrics = {} if attachment.report is None else attachment.report.metrics()
        metrics.pop("grad_norm", None)  # torchtitan logs it.
        recent = attachment.recent()
        if recent["steps"]:
            metrics["skipped_steps"] = recent["skipped"]
            metrics["clipped_share"] = recent["clipped"] / recent["steps"]
        if recent["largest_norm"] is not None:
            metrics["largest_norm"] = recent["largest_norm"]
        numbers = {f"gradclip/{name}": value for name, value in metrics.items()}
        original(*args, extra_metrics={**(extra_metrics or {}), **numbers}, **kwargs)

    attachment.wrap(metrics_processor, "log", log)


@dataclass
class _Saved:
    """One entry of text, since a distributed checkpoint loads only into the keys it finds."""

    as_json: Callable[[], str]

    def state_dict(self) -> dict[str, str]:
        return {"json": self.as_json()}

    def load_state_dict(self, state: Any) -> None:
        raise RuntimeError("gradclip's state is restored by the checkpointer's own load()")


def _add_state(attachment: Attachment, checkpointer: Any, pipeline_group: Any) -> None:
    def load(original: Any, states: dict[str, Any], checkpoint_id: str, **kwargs: Any) -> None:
        if _KEY in states:  # It is not, where only the weights are loaded.
            saved = {_KEY: {"json": ""}}
            planner = default_planner.DefaultLoadPlanner(allow_partial_load=True)
            state_dict_loader.load(saved, checkpoint_id=checkpoint_id, planner=planner)
            resume_from_json(attachment, saved[_KEY]["json"] or None)
        original(
            {key: each for key, each in states.items() if key != _KEY}, checkpoint_id, **kwargs
        )

    attachment.wrap(checkpointer, "_load_checkpoint", load)
    checkpointer.states[_KEY] = _Saved(lambda: state_of_all_stages(attachment, pipeline_group))
    attachment.on_detach(lambda: checkpointer.states.pop(_KEY, None))
