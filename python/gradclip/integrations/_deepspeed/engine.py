"""Hooks a DeepSpeed engine, whether it runs alone or under a trainer."""

import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from torch import nn

from gradclip import Attachment, PendingClip, Report
from gradclip._torch.batch_norm import remember_statistics
from gradclip.integrations._deepspeed.layout import EngineLayout, check_supported
from gradclip.integrations._deepspeed.optimizers import hooks_class_for
from gradclip.integrations._deepspeed.protocols import Engine
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._objects import check_groups
from gradclip.integrations._rows import needs_rows

# What `load_checkpoint` returns: the path that it has loaded, and the user's own state.
_Loaded = tuple[str | None, dict[str, Any] | None]


class ClipSettings(NamedTuple):
    """The framework's own clipping settings, as `Attachment.prepare` takes them."""

    limit: float | None
    algorithm: str | enum.Enum | None = "norm"
    norm_type: float | str = 2.0


class EngineHooks:
    """Makes an engine's step clip through gradclip.

    Args:
        attachment: The attachment that makes the changes, and undoes them.
        engine: The engine. A trainer above it knows it only as a module.
        key: The key of the engine's Clipper in the attachment.
        name: The Clipper's name in the step log.
        loss: The fields of the log line, if a trainer above the engine keeps them. Otherwise these
            hooks record the loss and the step number themselves.

    Attributes:
        settings: The limit, algorithm and order for the coming steps.
    """

    def __init__(
        self,
        attachment: Attachment,
        engine: Engine | nn.Module,
        key: str = "0",
        name: str | None = None,
        loss: StepLoss | None = None,
    ) -> None:
        engine = cast(Engine, engine)
        attachment.require_version("deepspeed", "0.15", "0.20")
        check_supported(engine)
        attachment.require_stock_clip("deepspeed", engine, "clip_fp32_gradients")
        attachment.require_stock_clip(
            "deepspeed", engine.optimizer, "unscale_and_clip_grads", final=True
        )
        self._attachment = attachment
        self._engine = engine
        remember_statistics([engine])
        self._key = key
        self._records_fields = loss is None
        self._loss = loss or StepLoss()
        self._untaken_report: Report | None = None
        self.settings = ClipSettings(engine.gradient_clipping())

        self._optimizer_hooks = hooks_class_for(engine)(attachment, engine, self._prepare)
        is_sketched = attachment.options.get("sketch") is not None
        zero_runs = self._optimizer_hooks.zero_runs() if is_sketched else {}
        self._layout = EngineLayout(engine, self._optimizer_hooks.zero_groups(), zero_runs)
        self._clipper_keywords = {**self._layout.keywords, "name": name}
        if self._layout.splits_rows and needs_rows(attachment):
            raise ValueError(
                "AGC needs whole rows, but DeepSpeed splits these gradients into flat partitions "
                "or shards. Use AdaGC or Norm."
            )
        if is_sketched and self._layout.has_unplaced_shards:
            raise ValueError(
                "sketch= cannot tell where DeepSpeed's tensor-parallel or expert-parallel shards "
                "lie in the whole gradient. Leave out sketch=, and compare the norms that layers= "
                "logs."
            )
        check_groups(attachment, self._layout.model, **self._layout.keywords)
        if attachment.traces:  # A Clipper can trace only the backward passes after its creation.
            attachment.trace_modules([engine.module])  # With experts, the Clipper has no module.
            if self._layout.shares_micro_batches:
                attachment.declare_shared_micro_batches()
            attachment.clipper(key, self._layout.model, **self._clipper_keywords)

        self._optimizer_hooks.install()
        attachment.wrap(engine, "get_global_grad_norm", self._get_global_grad_norm)
        # In a pipeline, only the last stage has the loss.
        if self._records_fields and not engine.pipeline_parallelism:
            attachment.wrap(engine, "backward", self._backward)

    def ask(
        self,
        limit: float | None,
        algorithm: str | enum.Enum | None = "norm",
        norm_type: float | str = 2.0,
    ) -> None:
        """Takes the settings of a trainer above the engine, for the coming steps.

        The engine keeps its own limit if `limit` is None, and also if `limit` turns clipping off
        while the DeepSpeed config sets a limit.

        Raises:
            ValueError: The trainer and the DeepSpeed config set different limits.
        """
        config_limit = max(self._engine._config._param_dict.get("gradient_clipping") or 0, 0)
        trainer_limit = max(limit or 0, 0)
        limits_conflict = trainer_limit and config_limit and trainer_limit != config_limit
        if limits_conflict and not self._attachment.rule_may_clip:
            raise ValueError(
                f"The limit is {limit}, but gradient_clipping in the DeepSpeed config is "
                f"{config_limit}. Set only one of them."
            )
        if limit is None or (config_limit and not trainer_limit):
            limit = self._engine.gradient_clipping()
        self.settings = ClipSettings(limit, algorithm, norm_type)

    def take_report(self) -> Report | None:
        """Returns the latest report, or None if the engine has not stepped since the last call."""
        report, self._untaken_report = self._untaken_report, None
        return report

    def _backward(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        self._attachment.note(loss=args[0] if args else kwargs.get("loss"))
        # DeepSpeed returns the loss, divided by the number of micro-batches.
        loss_share = original(*args, **kwargs)
        self._loss.add(loss_share)
        return loss_share

    def _get_global_grad_norm(self, original: object) -> float | None:
        report = self._optimizer_hooks.report
        if report is None:
            return None
        return float(report.norm)

    def _prepare(self, **keywords: Any) -> PendingClip:
        """Decides the engine's step. The optimizer's hooks call this, and finish the step."""
        if self._records_fields:
            self._loss.fields["trainer_step"] = self._engine.global_steps + 1
        self._loss.close()
        pending = self._attachment.prepare(
            self._key,
            self._layout.model,
            limit=self.settings.limit,
            algorithm=self.settings.algorithm,
            norm_type=self.settings.norm_type,
            layout_keywords=self._clipper_keywords,
            parameters=self._layout.parameters,
            fields={**self._loss.fields, **self._attachment.fields},
            **keywords,
        )
        self._untaken_report = pending.report
        return pending


def install(attachment: Attachment, engine: Engine) -> None:
    """Attaches to an engine that runs alone. The rule's state travels in its `client_state`."""
    EngineHooks(attachment, engine)

    def save_checkpoint(
        original: Callable[..., object],
        save_dir: str,
        tag: str | None = None,
        client_state: Mapping[str, object] | None = None,
        *args: object,
        **kwargs: object,
    ) -> object:
        state = {**(client_state or {}), Attachment.STATE_KEY: dict(attachment.state_dict())}
        return original(save_dir, tag, state, *args, **kwargs)

    def load_checkpoint(
        original: Callable[..., _Loaded], *args: object, **kwargs: object
    ) -> _Loaded:
        path, client_state = original(*args, **kwargs)
        state = None
        if client_state:
            state = client_state.pop(Attachment.STATE_KEY, None)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        weights_only = given.get("load_module_only") or not given.get("load_optimizer_states", True)
        if path is not None and not weights_only:
            attachment.resume(state)
        return path, client_state

    attachment.wrap(engine, "save_checkpoint", save_checkpoint)
    attachment.wrap(engine, "load_checkpoint", load_checkpoint)
