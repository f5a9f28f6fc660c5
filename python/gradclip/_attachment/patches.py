"""Changes attributes of single objects, and changes them back."""

import functools
import types
from collections.abc import Callable
from typing import Any

_OWNER = "_gradclip_attachment"
_ABSENT = object()


class Patches:
    """The part of `Attachment` that changes a framework's objects. No class is ever changed."""

    def __init__(self) -> None:
        self.target: Any = None
        self._undo: list[Callable[[], object]] = []

    def require(self, target: Any, *names: str) -> None:
        """Raises RuntimeError, and names the attribute, unless `target` has all of `names`."""
        for name in names:
            if not hasattr(target, name):
                raise RuntimeError(
                    f"gradclip cannot attach: {type(target).__name__} has no {name!r} in this "
                    "version. docs/frameworks.md lists the tested versions"
                )

    def claim(self, target: Any) -> None:
        """Detaches whichever other attachment holds `target`, so that nothing is clipped twice."""
        owner = vars(target).get(_OWNER)
        if owner is not self:
            if owner is not None:
                owner.detach()
            vars(target)[_OWNER] = self
            self.on_detach(functools.partial(_restore, target, _OWNER, _ABSENT))

    def holds(self, target: Any) -> bool:
        """Whether this attachment has claimed `target`, or wrapped one of its methods."""
        return vars(target).get(_OWNER) is self

    def is_free(self, target: Any) -> bool:
        """Whether no attachment holds `target`, so that wrapping it would detach none."""
        return _OWNER not in vars(target)

    def on_detach(self, undo: Callable[[], object]) -> None:
        """Has `detach` call ``undo()``. The latest is called first."""
        self._undo.append(undo)

    def set(self, target: Any, name: str, value: Any) -> None:
        """Sets an attribute until `detach`. Raises RuntimeError if `target` has no such one."""
        self.require(target, name)
        self.on_detach(functools.partial(setattr, target, name, getattr(target, name)))
        setattr(target, name, value)

    def add(self, target: Any, name: str, value: Any) -> None:
        """Gives `target` an attribute, which it need not have yet, until `detach`."""
        self.claim(target)
        copier = vars(target).get("__reduce_ex__")
        if not isinstance(copier, _Copier):
            copier = vars(target)["__reduce_ex__"] = _Copier(target, target is self.target)
            self.on_detach(functools.partial(_restore, target, "__reduce_ex__", _ABSENT))
        shadowed = vars(target).get(name, _ABSENT)
        copier.shadowed.setdefault(name, shadowed)
        vars(target)[name] = value

        def undo() -> None:
            if vars(target).get(name) is value:  # Otherwise somebody has wrapped it in turn.
                _restore(target, name, shadowed)

        self.on_detach(undo)

    def wrap(self, target: Any, name: str, hook: Callable[..., Any]) -> None:
        """Makes ``target.name(...)`` call ``hook(original, ...)``, until `detach`.

        Raises RuntimeError if `target` has no such method.
        """
        self.require(target, name)
        self.claim(target)
        original, live = getattr(target, name), [True]

        @functools.wraps(getattr(original, "__func__", original))
        def method(_: Any, *args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs) if live else original(*args, **kwargs)

        # A bound method, since a learning-rate scheduler takes an optimizer's step for one.
        self.add(target, name, types.MethodType(method, target))
        self.on_detach(live.clear)

    def mute(self, target: Any, name: str, result: Any = None) -> None:
        """Makes ``target.name(...)`` do nothing and return `result`, until `detach`."""
        self.wrap(target, name, lambda *args, **kwargs: result)

    def on_copy(
        self, target: Any, finish: Callable[..., Any], arguments: Callable[[], Any]
    ) -> None:
        """Lets a wrapped `target` be deep-copied and pickled.

        The copy is ``finish(unattached_copy, *arguments())``; `finish` is a module's function.
        Without this, copying an optimizer or the attached object itself raises TypeError, and
        any other wrapped object is copied as the framework made it.
        """
        vars(target)["__reduce_ex__"].recipe = finish, arguments

    def mark(self) -> int:
        """A point to which `undo_to` can return."""
        return len(self._undo)

    def undo_to(self, mark: int) -> None:
        """Undoes the changes made since `mark` was taken."""
        while len(self._undo) > mark:
            self._undo.pop()()

    def detach(self) -> None:
        """Undoes all changes, and so gives the framework its own clipping back."""
        self.undo_to(0)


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
            return finish, (_Reduced(self._unattached(protocol)), *arguments())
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


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
