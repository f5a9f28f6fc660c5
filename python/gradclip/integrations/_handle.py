"""What `attach` returns, and what all adapters share."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.report import Report
from gradclip._clipper.runners import runners_for
from gradclip._clipper.source import Source
from gradclip._rules import Rule, Rules
from gradclip.integrations._patches import Patches

KEY = "gradclip"  # In a framework's checkpoint.
VERSION = 1  # Of {"version", "clippers": {key: a Clipper's state}}.
_FILE = "gradclip.json"


class Handle(Protocol):
    """An attachment to one framework object."""

    report: Report | None
    """The latest step's."""

    def detach(self) -> None:
        """Gives the object its own clipping back."""

    def state_dict(self) -> dict[str, Any]:
        """For checkpoints of your own; the framework's carry it already."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Attachment(Patches):
    """Keeps one Clipper for each set of parameters that the framework clips, made on first use."""

    def __init__(
        self,
        rule: Rules = None,
        norm_type: float | str | None = None,
        eps: float | None = None,
        model: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if rule is not None and (norm_type is not None or eps is not None):
            raise ValueError(
                "norm_type= and eps= go with the framework's limit; set them on the rule"
            )
        self.report: Report | None = None
        self.rule = rule
        self.model = None if model is None else Source.of(model)
        self.options = {
            **options,
            "groups": [_listed(group) for group in options.get("groups", ())],
        }
        self._norm_type = norm_type
        self._eps = 1e-6 if eps is None else eps
        self._clippers: dict[str, Clipper] = {}
        self._saved: dict[str, Any] = {}
        self._told_of_limit = False
        # Bad settings fail now, not at the first step.
        trial: dict[str, Any] = {**self.options, "log": None}
        Clipper([], rule or self._from_settings(None, "norm", 2.0), **trial)

    def _from_settings(self, limit: float | None, algorithm: Any, norm_type: Any) -> Rule:
        order = norm_type if self._norm_type is None else self._norm_type
        return Rule.from_settings(limit, algorithm, order, self._eps)

    def source(self, default: Any, **fields: Any) -> Source:
        """The caller's model, or else the framework's."""
        model = self.model or Source.of(default)
        return Source(model.items, model.names, **fields)

    def clipper(
        self,
        key: str,
        source: Source,
        limit: float | None = None,
        algorithm: Any = "norm",
        norm_type: Any = 2.0,
        **layout: Any,
    ) -> Clipper:
        """The Clipper for `key`, with the framework's present parameters and limit."""
        self.say_if_replaced(limit)
        rule = self._from_settings(limit, algorithm, norm_type) if self.rule is None else self.rule
        clipper = self._clippers.get(key)
        if clipper is None:
            clipper = Clipper(source, rule, **{**layout, **self.options})  # type: ignore[arg-type]
            if key in self._saved:
                _restore(clipper, self._saved[key])
                del self._saved[key]
            self._clippers[key] = clipper
        source.attribute, clipper._source = clipper._source.attribute, source
        if self.rule is None:
            clipper._specs[0].runners = runners_for(rule)
        return clipper

    def say_if_replaced(self, limit: float | None) -> None:
        if self.rule is not None and limit and not self._told_of_limit:
            self._told_of_limit = True
            warnings.warn(f"gradclip: {self.rule!r} replaces the limit of {limit}", stacklevel=1)

    def state_dict(self) -> dict[str, Any]:
        live = {key: clipper.state_dict() for key, clipper in self._clippers.items()}
        return {"version": VERSION, "clippers": {**self._saved, **live}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        version = state.get("version") if isinstance(state, Mapping) else None
        if version != VERSION or not isinstance(state.get("clippers"), Mapping):
            raise ValueError(
                f"this checkpoint's gradclip state is damaged or has version {version!r}; this "
                f"gradclip reads version {VERSION}"
            )
        saved = dict(state["clippers"])
        kept = {key: clipper for key, clipper in self._clippers.items() if key in saved}
        for key, clipper in kept.items():
            _restore(clipper, saved.pop(key))
        self._clippers, self._saved = kept, saved

    def resume(self, state: Mapping[str, Any] | None) -> None:
        if state is None:
            _warn_afresh()
            self.forget()
        else:
            self.load_state_dict(state)

    def forget(self) -> None:
        self._clippers, self._saved = {}, {}

    def put_away(self) -> None:
        """Keeps the state, and lets go of the model."""
        self._saved, self._clippers = self.state_dict()["clippers"], {}

    def save_in(self, folder: str | os.PathLike[str]) -> None:
        text = json.dumps(self.state_dict())
        draft = Path(folder, f"{_FILE}.{os.getpid()}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(draft.with_name(_FILE))

    def resume_from(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder, _FILE)
        try:
            state = json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        self.resume(state)

    def travel_with(self, optimizer: Any) -> None:
        """Puts the state in the optimizer's own."""

        def state_dict(original: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
            return {**original(*args, **kwargs), KEY: self.state_dict()}

        def load_state_dict(original: Any, state_dict: Mapping[str, Any]) -> None:
            self.resume(state_dict.get(KEY))
            original({key: value for key, value in state_dict.items() if key != KEY})

        self.wrap(optimizer, "state_dict", state_dict)
        self.wrap(optimizer, "load_state_dict", load_state_dict)


def _listed(group: Any) -> Any:
    """Several Clippers read a group, so its params may not be a generator."""
    once = isinstance(group, Mapping) and isinstance(group.get("params"), Iterator)
    return {**group, "params": list(group["params"])} if once else group


def _restore(clipper: Clipper, state: Any) -> None:
    """After a rule that learned nothing, a run may go on with any other."""
    fresh = clipper.state_dict()
    if isinstance(state, Mapping) and state.get("learned") == {}:
        if fresh["learned"]:
            _warn_afresh()
        state = {**state, "rules": fresh["rules"], "learned": fresh["learned"]}
    clipper.load_state_dict(state)


def _warn_afresh() -> None:
    warnings.warn(
        "this checkpoint has no state for gradclip's rule, which starts afresh", stacklevel=1
    )
