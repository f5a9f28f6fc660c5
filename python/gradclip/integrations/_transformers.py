"""Transformers' Trainer, and optimum-habana's GaudiTrainer. Both clip through their Accelerator."""

import math
from typing import Any

from gradclip import Attachment
from gradclip.integrations._accelerate.hooks import AcceleratorHooks
from gradclip.integrations._objects import check_groups


class _LogEntries:
    """Completes the Trainer's log entries. One entry may stand for many steps."""

    def __init__(self, attachment: Attachment, trainer: Any) -> None:
        self._attachment = attachment
        self._trainer = trainer

    def log(self, original: Any, logs: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        report = self._attachment.report if "loss" in logs else None
        if report is not None:
            logs.pop("grad_norm", None)
            values = {"grad_norm": report.grad_norm, **self._since_last_entry()}
            logs.update({name: value for name, value in values.items() if value is not None})
        original(logs, *args, **kwargs)
        # Loggers get no value for a norm that is not finite. The history, which is JSON, gets null.
        for entry in self._trainer.state.log_history[-1:]:
            entry.update({} if report is None else {"grad_norm": report.grad_norm})
            entry.update(
                {k: None for k, v in entry.items() if isinstance(v, float) and not math.isfinite(v)}
            )

    def _since_last_entry(self) -> dict[str, float | None]:
        recent = self._attachment.recent()
        if not recent["steps"]:
            return {}
        return {
            "gradclip/skipped_steps": recent["skipped"],
            "gradclip/clipped_share": recent["clipped"] / recent["steps"],
            "gradclip/largest_norm": recent["largest_norm"],
        }


def _warn_if_overridden(attachment: Attachment, trainer: Any, name: str) -> None:
    owner = next(kind for kind in type(trainer).__mro__ if name in vars(kind))
    if name in vars(trainer) or owner.__module__.partition(".")[0] != "transformers":
        attachment.warn_once(
            f"this {type(trainer).__name__} has its own {name}, which will not run, since "
            "gradclip measures and clips in its place. Pass its logic as rule=, or move it to a "
            "callback's on_pre_optimizer_step"
        )


def install(attachment: Attachment, trainer: Any) -> None:
    if getattr(trainer, "use_apex", False):
        raise RuntimeError("with Apex the Trainer clips by itself; use its native mixed precision")
    check_groups(attachment, trainer.model)
    attachment.claim(trainer)

    def hook_accelerator() -> None:
        AcceleratorHooks(
            attachment,
            trainer.accelerator,
            limit=lambda: max(trainer.args.max_grad_norm or 0, 0),
            fields=lambda: {"trainer_step": trainer.state.global_step + 1},
        )

    def create_accelerator(original: Any) -> None:
        original()
        attachment.reset()  # Each trial of a search starts afresh.
        hook_accelerator()

    def clip(_: Any, model: Any, grad_norm: Any = None) -> Any:
        if grad_norm is not None:
            return grad_norm
        return trainer.accelerator.clip_grad_norm_(model.parameters(), trainer.args.max_grad_norm)

    def save(original: Any, output_dir: str) -> None:
        original(output_dir)
        if trainer.args.should_save:
            attachment.save_in(output_dir)

    def load(original: Any, checkpoint: str | None) -> None:
        original(checkpoint)
        if checkpoint is not None:
            attachment.resume_from(checkpoint)

    hook_accelerator()
    attachment.wrap(trainer, "create_accelerator_and_postprocess", create_accelerator)
    attachment.wrap(trainer, "log", _LogEntries(attachment, trainer).log)
    attachment.wrap(trainer, "_save_optimizer_and_scheduler", save)
    attachment.wrap(trainer, "_load_optimizer_and_scheduler", load)
    # From version 5 on. Some layouts would bypass the Accelerator in them.
    for name in ("_clip_grad_norm", "_get_grad_norm"):
        if hasattr(trainer, name):
            _warn_if_overridden(attachment, trainer, name)
            attachment.wrap(trainer, name, clip)
    if hasattr(trainer, "gaudi_config"):
        attachment.set(trainer.gaudi_config, "use_fused_clip_norm", False)
