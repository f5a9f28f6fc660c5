"""Transformers' Trainer, and optimum-habana's GaudiTrainer. Both clip through their Accelerator."""

import math
from typing import Any

from torch.optim.lr_scheduler import LambdaLR

from gradclip import Attachment, Report
from gradclip.integrations._accelerate.hooks import AcceleratorHooks
from gradclip.integrations._objects import check_groups
from gradclip.integrations._transformers_rows import note_batches

# From version 5 on. Some layouts would bypass the Accelerator in them.
_CLIPS = ("_clip_grad_norm", "_get_grad_norm")
_LOOP = ("_inner_training_loop", "_run_epoch")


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
            values["gradclip/noise_scale"] = report.metrics().get("noise_scale")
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


class _Schedule:
    """The Trainer asks after each step whether it was skipped, and if so leaves the scheduler. To
    answer, the host would wait for the device. A LambdaLR, as nearly all the Trainer's own are,
    goes by its count alone. So where no user's code could notice, it steps, and is set back before
    anything depends on it."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._unsettled: tuple[Report, int] | None = None  # With the count before that step.

    def skipped(self, report: Report) -> bool:
        scheduler = self._trainer.lr_scheduler
        if type(scheduler) is not LambdaLR or _users_code_runs_between_steps(self._trainer):
            return report.skipped
        self._unsettled = report, scheduler.last_epoch
        return False

    def settle(self) -> None:
        unsettled, self._unsettled = self._unsettled, None
        scheduler = self._trainer.lr_scheduler
        if unsettled is None or not unsettled[0].skipped or type(scheduler) is not LambdaLR:
            return
        if scheduler.last_epoch == unsettled[1] + 1:
            scheduler.last_epoch -= 2
            scheduler._step_count -= 2
            scheduler.step()


def _is_overridden(obj: Any, name: str) -> bool:
    owner = next((kind for kind in type(obj).__mro__ if name in vars(kind)), type(obj))
    return name in vars(obj) or owner.__module__.partition(".")[0] != "transformers"


def _users_code_sees_the_clip(trainer: Any) -> bool:
    """Whether any runs between the Trainer's clip and its step."""
    callbacks = trainer.callback_handler.callbacks
    in_callback = any(_is_overridden(each, "on_pre_optimizer_step") for each in callbacks)
    return in_callback or any(_is_overridden(trainer, name) for name in _LOOP)


def _users_code_runs_between_steps(trainer: Any) -> bool:
    packages = {
        type(each).__module__.partition(".")[0] for each in trainer.callback_handler.callbacks
    }
    methods = (*_LOOP, "training_step", "_maybe_log_save_evaluate")
    in_subclass = any(_is_overridden(trainer, name) for name in methods)
    return in_subclass or not packages <= {"transformers", "gradclip"}


def install(attachment: Attachment, trainer: Any) -> None:
    if getattr(trainer, "use_apex", False):
        raise RuntimeError("with Apex the Trainer clips by itself; use its native mixed precision")
    attachment.require_stock_clip("transformers", trainer, *_CLIPS)
    check_groups(attachment, trainer.model)
    attachment.claim(trainer)

    schedule = _Schedule(trainer)

    def hook_accelerator() -> AcceleratorHooks:
        return AcceleratorHooks(
            attachment,
            trainer.accelerator,
            limit=lambda: max(trainer.args.max_grad_norm or 0, 0),
            fields=lambda: {"trainer_step": trainer.state.global_step + 1},
            skipped=schedule.skipped,
            before_step=schedule.settle,
        )

    hooks, entries = hook_accelerator(), _LogEntries(attachment, trainer)

    def create_accelerator(original: Any) -> None:
        nonlocal hooks
        original()
        attachment.reset()  # Each trial of a search starts afresh.
        hooks = hook_accelerator()

    def clip(_: Any, model: Any, grad_norm: Any = None) -> Any:
        if grad_norm is not None:
            return grad_norm
        if not _users_code_sees_the_clip(trainer) and hooks.put_off_clip(model, trainer.optimizer):
            return None  # The log gets its norm from the report.
        return trainer.accelerator.clip_grad_norm_(model.parameters(), trainer.args.max_grad_norm)

    def log(original: Any, *args: Any, **kwargs: Any) -> None:
        schedule.settle()
        entries.log(original, *args, **kwargs)

    def save(original: Any, output_dir: str) -> None:
        schedule.settle()
        original(output_dir)
        if trainer.args.should_save:
            attachment.save_in(output_dir)

    def load(original: Any, checkpoint: str | None) -> None:
        original(checkpoint)
        if checkpoint is not None:
            attachment.resume_from(checkpoint)

    attachment.wrap(trainer, "create_accelerator_and_postprocess", create_accelerator)
    if attachment.traces:
        note_batches(attachment, trainer, lambda inputs, **fields: hooks.note(inputs, **fields))
    attachment.wrap(trainer, "log", log)
    attachment.wrap(trainer, "_save_optimizer_and_scheduler", save)
    attachment.wrap(trainer, "_load_optimizer_and_scheduler", load)
    for name in _CLIPS:
        if hasattr(trainer, name):
            attachment.wrap(trainer, name, clip)
    if hasattr(trainer, "gaudi_config"):
        attachment.set(trainer.gaudi_config, "use_fused_clip_norm", False)
