"""Transformers' Trainer, and optimum-habana's GaudiTrainer. Both clip through their Accelerator."""

import math
from typing import Any

from gradclip.integrations._accelerate import AcceleratorHooks
from gradclip.integrations._handle import Attachment


def install(attachment: Attachment, trainer: Any) -> None:
    if getattr(trainer, "use_apex", False):
        raise RuntimeError("with Apex the Trainer clips by itself; use its native mixed precision")
    attachment.claim(trainer)

    def hook_accelerator() -> None:
        AcceleratorHooks(attachment, trainer.accelerator, lambda: trainer.args.max_grad_norm or 0)

    def create_accelerator(original: Any) -> None:
        original()
        attachment.forget()  # Each trial of a search starts afresh.
        hook_accelerator()

    def clip(_: Any, model: Any, grad_norm: Any = None) -> Any:
        if grad_norm is not None:
            return grad_norm
        return trainer.accelerator.clip_grad_norm_(model.parameters(), trainer.args.max_grad_norm)

    def log(original: Any, logs: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        report = attachment.report if "loss" in logs else None
        if report is not None:
            logs.pop("grad_norm", None)
            logs.update({} if report.grad_norm is None else {"grad_norm": report.grad_norm})
        original(logs, *args, **kwargs)
        # Loggers get no value for a norm that is not finite. The history, which is JSON, gets null.
        for entry in trainer.state.log_history[-1:]:
            entry.update({} if report is None else {"grad_norm": report.grad_norm})
            entry.update(
                {k: None for k, v in entry.items() if isinstance(v, float) and not math.isfinite(v)}
            )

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
    attachment.wrap(trainer, "log", log)
    attachment.wrap(trainer, "_save_optimizer_and_scheduler", save)
    attachment.wrap(trainer, "_load_optimizer_and_scheduler", load)
    # From version 5 on. Some layouts would bypass the Accelerator in them.
    for name in ("_clip_grad_norm", "_get_grad_norm"):
        if hasattr(trainer, name):
            attachment.wrap(trainer, name, clip)
    if hasattr(trainer, "gaudi_config"):
        attachment.set(trainer.gaudi_config, "use_fused_clip_norm", False)
