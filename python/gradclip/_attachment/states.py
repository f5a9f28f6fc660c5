"""Carries the Clippers' state through a framework's checkpoints."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gradclip._attachment.patches import Patches
from gradclip._attachment.tally import Tally
from gradclip._checkpoints import State, was_absent
from gradclip._clipper.clipper import Clipper
from gradclip.integrations._callers import called_from

VERSION = 1  # Of {"version", "clippers": {key: a Clipper's state}}.
_FILE = "gradclip.json"


class States(Patches):
    """The part of `Attachment` that saves and restores."""

    STATE_KEY = "gradclip"
    """The key under which the state goes into a framework's checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self._clippers: dict[str, Clipper] = {}
        self._saved: dict[str, Any] = {}  # The states of Clippers that have not been made yet.
        self._tally = Tally()

    def state_dict(self) -> dict[str, Any]:
        """All Clippers' states, as plain values. Never communicates."""
        live = {key: dict(clipper.state_dict()) for key, clipper in self._clippers.items()}
        return State(version=VERSION, clippers={**self._saved, **live})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores `state_dict`. A Clipper that does not exist yet gets its state when it is made.

        Raises ValueError, and changes nothing, if the state is damaged or, unless `attach` was
        given ``strict=False``, if another rule learned it.
        """
        if was_absent(state):  # From a checkpoint made without gradclip.
            self.resume(None)
            return
        version = state.get("version") if isinstance(state, Mapping) else None
        if version != VERSION or not isinstance(state.get("clippers", {}), Mapping):
            raise ValueError(
                f"this checkpoint's gradclip state is damaged or has version {version!r}; this "
                f"gradclip reads version {VERSION}"
            )
        saved = dict(state.get("clippers", {}))
        kept = {key: clipper for key, clipper in self._clippers.items() if key in saved}
        before = {key: clipper.state_dict() for key, clipper in kept.items()}
        try:
            for key, clipper in kept.items():
                self._restore(key, clipper, saved.pop(key))
        except ValueError:
            for key, clipper in kept.items():
                self._restore(key, clipper, before[key])
            raise
        self.forget()
        self._clippers, self._saved = kept, saved

    def resume(self, state: Mapping[str, Any] | None) -> None:
        """As `load_state_dict`. None, for a checkpoint that has none, warns and starts afresh."""
        if state is None:
            _warn_afresh()
            self.forget()
        else:
            self.load_state_dict(state)

    def forget(self) -> None:
        """Starts afresh: drops all Clippers and their state."""
        for clipper in self._clippers.values():
            clipper.flush()
        self._clippers, self._saved = {}, {}

    def put_away(self) -> None:
        """Keeps the state, and lets go of the Clippers and their models."""
        saved = self.state_dict()["clippers"]
        self.forget()
        self._saved = saved

    def detach(self) -> None:
        """Gives the framework its own clipping back, and completes the log."""
        for clipper in self._clippers.values():
            clipper.flush()
        super().detach()

    def save_in(self, folder: str | os.PathLike[str]) -> None:
        """Writes the state to ``gradclip.json`` in `folder`, whole or not at all."""
        text = json.dumps(self.state_dict())
        draft = Path(folder, f"{_FILE}.{os.getpid()}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        draft.replace(draft.with_name(_FILE))

    def resume_from(self, folder: str | os.PathLike[str]) -> None:
        """As `resume`, with what `save_in` wrote in `folder`, if anything."""
        path = Path(folder, _FILE)
        try:
            state = json.loads(path.read_bytes()) if path.exists() else None
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}") from None
        self.resume(state)

    def travel_with(self, optimizer: Any) -> None:
        """Puts the state into the optimizer's own `state_dict`, under `STATE_KEY`."""
        key = self.STATE_KEY

        def state_dict(original: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
            return {**original(*args, **kwargs), key: self.state_dict()}

        def load_state_dict(original: Any, state_dict: Mapping[str, Any]) -> Any:
            rest = {name: value for name, value in state_dict.items() if name != key}
            # This helper drops unknown keys, so its users load the handle by itself.
            if key not in state_dict and called_from("_load_optim_state_dict"):
                return original(rest)
            before = self.state_dict()
            self.resume(state_dict.get(key))
            try:
                return original(rest)
            except Exception:
                self.load_state_dict(before)
                raise

        self.wrap(optimizer, "state_dict", state_dict)
        self.wrap(optimizer, "load_state_dict", load_state_dict)

    def _restore(self, key: str, clipper: Clipper, state: Any) -> None:
        fresh = clipper.state_dict()
        if isinstance(state, Mapping) and isinstance(state.get("parameters"), Mapping):
            # The framework has checked the model. What it trains may have changed in any way.
            sizes = {n: state["parameters"].get(n, size) for n, size in fresh["parameters"].items()}
            state = {**state, "parameters": sizes}
        if isinstance(state, Mapping) and state.get("learned") == {}:
            # After a rule that learned nothing, a run may go on with any other.
            if fresh["learned"]:
                _warn_afresh()
            state = {**state, "rules": fresh["rules"], "learned": fresh["learned"]}
        clipper.load_state_dict(state)
        self._tally.start_from(key, clipper)


def _warn_afresh() -> None:
    warnings.warn(
        "this checkpoint has no state for gradclip's rule, which starts afresh", stacklevel=1
    )
