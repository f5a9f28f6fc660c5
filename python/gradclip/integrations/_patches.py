"""Changes attributes of single objects, and changes them back."""

import functools
import types
from collections.abc import Callable
from typing import Any

_OWNER = "_gradclip_attachment"
_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def require(self, target: Any, *names: str) -> None:
        for name in names:
            if not hasattr(target, name):
                raise RuntimeError(
                    f"gradclip cannot attach: {type(target).__name__} has no {name!r} in this "
                    "version. docs/frameworks.md lists the tested versions"
                )

    def claim(self, target: Any) -> None:
        """An object has one attachment, the latest, so that nothing is clipped twice."""
        owner = vars(target).get(_OWNER)
        if owner is not self:
            if owner is not None:
                owner.detach()
            vars(target)[_OWNER] = self
            self.on_detach(functools.partial(_disown, target))

    def holds(self, target: Any) -> bool:
        return vars(target).get(_OWNER) is self

    def on_detach(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def set(self, target: Any, name: str, value: Any) -> None:
        self.require(target, name)
        self.on_detach(functools.partial(setattr, target, name, getattr(target, name)))
        setattr(target, name, value)

    def wrap(self, target: Any, name: str, hook: Callable[..., Any]) -> None:
        """Makes ``target.name(...)`` call ``hook(original, ...)``."""
        self.require(target, name)
        self.claim(target)
        original, shadowed, live = getattr(target, name), vars(target).get(name, _ABSENT), True

        @functools.wraps(getattr(original, "__func__", original))
        def method(_: Any, *args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs) if live else original(*args, **kwargs)

        # A bound method, since a learning-rate scheduler takes an optimizer's step for one.
        bound = vars(target)[name] = types.MethodType(method, target)

        def undo() -> None:
            nonlocal live
            live = False  # Somebody may have wrapped it in turn.
            if vars(target).get(name) is bound:
                del vars(target)[name]
                vars(target).update({} if shadowed is _ABSENT else {name: shadowed})

        self.on_detach(undo)

    def mute(self, target: Any, name: str, result: Any = None) -> None:
        self.wrap(target, name, lambda *args, **kwargs: result)

    def undo_to(self, count: int) -> None:
        while len(self._undo) > count:
            self._undo.pop()()

    def detach(self) -> None:
        self.undo_to(0)


def _disown(target: Any) -> None:
    del vars(target)[_OWNER]
