"""Changes attributes of single objects, and changes them back."""

import functools
import types
from collections.abc import Callable
from typing import Any

_OWNER = "_gradclip_attachment"
_ABSENT = object()


def require(target: Any, *names: str) -> None:
    for name in names:
        if not hasattr(target, name):
            raise RuntimeError(
                f"gradclip cannot attach: {type(target).__name__} has no {name!r} in this "
                "version. docs/frameworks.md lists the tested versions"
            )


def holder_of(target: Any) -> Any:
    return vars(target).get(_OWNER)


class Patches:
    """The changes that one `Attachment` has made, whose methods describe these."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self.undo: list[Callable[[], object]] = []

    def claim(self, target: Any) -> None:
        holder = holder_of(target)
        if holder is not self._owner:
            if holder is not None:
                holder.detach()
            vars(target)[_OWNER] = self._owner
            self.undo.append(functools.partial(_restore, target, _OWNER, _ABSENT))

    def add(self, target: Any, name: str, value: Any) -> None:
        self.claim(target)
        copier = vars(target).get("__reduce_ex__")
        if not isinstance(copier, _Copier):
            copier = vars(target)["__reduce_ex__"] = _Copier(target, target is self._owner.target)
            self.undo.append(functools.partial(_restore, target, "__reduce_ex__", _ABSENT))
        shadowed = vars(target).get(name, _ABSENT)
        copier.shadowed.setdefault(name, shadowed)
        vars(target)[name] = value

        def undo() -> None:
            if vars(target).get(name) is value:  # Otherwise somebody has wrapped it in turn.
                _restore(target, name, shadowed)

        self.undo.append(undo)

    def wrap(self, target: Any, name: str, hook: Callable[..., Any]) -> None:
        require(target, name)
        self.claim(target)
        original, live = getattr(target, name), [True]

        @functools.wraps(getattr(original, "__func__", original))
        def method(_: Any, *args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs) if live else original(*args, **kwargs)

        # A bound method, since a learning-rate scheduler takes an optimizer's step for one.
        self.add(target, name, types.MethodType(method, target))
        self.undo.append(live.clear)

    def on_copy(
        self, target: Any, finish: Callable[..., Any], arguments: Callable[[], Any]
    ) -> None:
        vars(target)["__reduce_ex__"].recipe = finish, arguments

    def undo_to(self, count: int) -> None:
        while len(self.undo) > count:
            self.undo.pop()()


def _restore(target: Any, name: str, value: Any) -> None:
    vars(target).pop(name, None)
    if value is not _ABSENT:
        vars(target)[name] = value


class _Copier:
    """A wrapped object's ``__reduce_ex__``. A copy must not keep the hooks: they would act on
    the original."""

    def __init__(self, target: Any, is_root: bool) -> None:
        self.shadowed: dict[str, Any] = {_OWNER: _ABSENT, "__reduce_ex__": _ABSENT}
        self.recipe: tuple[Callable[..., Any], Callable[[], Any]] | None = None
        self._target = target
        self._is_root = is_root

    def __call__(self, protocol: int) -> tuple[Any, ...]:
        if self.recipe is not None:
            finish, arguments = self.recipe
            return _finished, (finish, _Reduced(self._unattached(protocol)), *arguments())
        if self._is_root or hasattr(self._target, "param_groups"):
            raise TypeError(
                f"this {type(self._target).__name__} cannot be copied or pickled while gradclip is "
                "attached, since the copy would not clip. Call the handle's detach() first, and "
                "attach to the copy"
            )
        return self._unattached(protocol)

    def _unattached(self, protocol: int) -> tuple[Any, ...]:
        kind: Any = type(self._target)
        parts = list(kind.__reduce_ex__(self._target, protocol))
        if len(parts) > 2 and isinstance(parts[2], dict):
            state = {name: self.shadowed.get(name, value) for name, value in parts[2].items()}
            parts[2] = {name: value for name, value in state.items() if value is not _ABSENT}
        return tuple(parts)


class _Reduced:
    """Turns into the object that `parts` describe, when it is deep-copied or unpickled."""

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        # Through `_call`, since pickle lets only an object of the same class name its constructor.
        make, arguments, *rest = self._parts
        return (_call, (make, *arguments), *rest)


def _finished(finish: Callable[..., Any], copy: Any, *arguments: Any) -> Any:
    if isinstance(copy, _Reduced):  # Only a deep copy, or a pickle, turns it into the object.
        raise TypeError(
            "copy.copy cannot copy this object while gradclip is attached, since the two would "
            "share their gradients and clip them twice. Use copy.deepcopy, or call the handle's "
            "detach() first"
        )
    return finish(copy, *arguments)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
