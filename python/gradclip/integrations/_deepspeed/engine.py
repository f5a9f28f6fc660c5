"""DeepSpeed's engine, alone or under a trainer."""

import inspect
from typing import Any

from gradclip import Attachment, PendingClip, Report
from gradclip.integrations._deepspeed.layout import EngineLayout, check_supported
from gradclip.integrations._deepspeed.optimizers import hooks_for
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._objects import check_groups
from gradclip.integrations._rows import needs_rows

KEY = Attachment.STATE_KEY


class EngineHooks:
    """Makes an engine's step clip through the Clipper that has this `key` and `name`.

    Args:
        loss: The log line's fields, if a trainer above the engine keeps them.

    Attributes:
        settings: The limit, algorithm and order for the coming steps.
    """

    def __init__(
        self,
        attachment: Attachment,
        engine: Any,
        key: str = "0",
        name: str | None = None,
        loss: StepLoss | None = None,
    ) -> None:
        attachment.require_version("deepspeed", "0.15", "0.20")
        check_supported(engine)
        attachment.require_stock_clip("deepspeed", engine, "clip_fp32_gradients")
        attachment.require_stock_clip(
            "deepspeed", engine.optimizer, "unscale_and_clip_grads", final=True
        )
        self._attachment = attachment
        self._engine = engine
        self._key = key
        self._loss, self._keeps_fields = loss or StepLoss(), loss is None
        self.settings: tuple[Any, ...] = (engine.gradient_clipping(), "norm", 2.0)
        self._report: Report | None = None
        self._taken: Report | None = None
        optimizer = hooks_for(engine)(attachment, engine, self._prepare)
        self._layout = EngineLayout(engine, optimizer.partitions())
        self._keywords = {**self._layout.keywords, "name": name}
        if self._layout.cuts_rows and needs_rows(attachment):
            raise ValueError(
                "AGC needs whole rows, and DeepSpeed cuts these gradients into flat partitions or "
                "shards. Use AdaGC or Norm"
            )
        check_groups(attachment, self._layout.model, **self._layout.keywords)
        if attachment.traces:
            attachment.clipper(key, self._layout.model, **self._keywords)
        optimizer.install()
        attachment.wrap(engine, "get_global_grad_norm", self._global_norm)
        if loss is None and not engine.pipeline_parallelism:  # There, one stage has the loss.
            attachment.wrap(engine, "backward", self._backward)

    def ask(self, limit: float | None, algorithm: Any = "norm", norm_type: Any = 2.0) -> None:
        """Takes the limit of a trainer above the engine. None leaves the engine's."""
        configured = max(self._engine._config._param_dict.get("gradient_clipping") or 0, 0)
        asked = max(limit or 0, 0)
        if asked and configured and asked != configured and self._attachment.keeps_limit:
            raise ValueError(
                f"the limit is {limit}, but gradient_clipping in the DeepSpeed config is "
                f"{configured}; set only one of them"
            )
        unset = limit is None or (configured and not asked)
        self.settings = (self._engine.gradient_clipping() if unset else limit, algorithm, norm_type)

    def take_report(self) -> Report | None:
        """This engine's latest, unless the last call has returned it."""
        taken, self._taken = self._taken, self._report
        return None if self._report is taken else self._report

    def _backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._attachment.note(loss=args[0] if args else kwargs.get("loss"))
        share = original(*args, **kwargs)  # The loss, over the number of micro-batches.
        self._loss.add(share)
        return share

    def _global_norm(self, _: Any) -> float | None:
        return None if self._report is None else float(self._report.norm)

    def _prepare(self, **keywords: Any) -> PendingClip:
        limit, algorithm, norm_type = self.settings
        if self._keeps_fields:
            self._loss.fields["trainer_step"] = self._engine.global_steps + 1
        self._loss.close()
        pending = self._attachment.prepare(
            self._key,
            self._layout.model,
            limit=limit,
            algorithm=algorithm,
            norm_type=norm_type,
            layout_keywords=self._keywords,
            parameters=self._layout.parameters,
            fields={**self._loss.fields, **self._attachment.fields},
            **keywords,
        )
        self._report = pending.report
        return pending


def install(attachment: Attachment, engine: Any) -> None:
    EngineHooks(attachment, engine)

    def save(
        original: Any,
        save_dir: Any,
        tag: Any = None,
        client_state: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        state = {**(client_state or {}), KEY: dict(attachment.state_dict())}
        return original(save_dir, tag, state, *args, **kwargs)

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        path, client_state = original(*args, **kwargs)
        state = (client_state or {}).pop(KEY, None)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        weights_only = given.get("load_module_only") or not given.get("load_optimizer_states", True)
        if path is not None and not weights_only:
            attachment.resume(state)
        return path, client_state

    attachment.wrap(engine, "save_checkpoint", save)
    attachment.wrap(engine, "load_checkpoint", load)
