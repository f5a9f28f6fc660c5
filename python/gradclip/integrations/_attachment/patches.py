"""Changes attributes of single objects, changes them back, and notices other people's changes."""

import functools
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

_OWNER = "_gradclip_attachment"
_COPIER = "__reduce_ex__"
_ABSENT = object()
# Wrappers from these packages, such as torch.no_grad, add no clipping.
_HARMLESS_PACKAGES = ("gradclip", "torch")


class Owner(Protocol):
    """The Attachment on whose behalf the changes are made."""

    target: Any

    def detach(self) -> None: ...


def require(target: object, *names: str) -> None:
    for name in names:
        if not hasattr(target, name):
            raise RuntimeError(
                f"gradclip cannot attach: {type(target).__name__} has no {name!r} in this "
                "version. docs/frameworks.md lists the tested versions."
            )


def holder_of(target: object) -> Any:
    """Returns the Attachment that has claimed the object, or None."""
    return vars(target).get(_OWNER)


@dataclass
class _Wrapped:
    hook: Callable[..., object] | None
    # The object's attribute during the latest call: gradclip's method, or a wrapper around it.
    called_through: object = None


class Patches:
    """The changes that one Attachment has made. Its methods of the same names describe these.

    Attributes:
        undo: The functions that undo the changes, in the order of the changes.
        stock_clips: The framework's clips that no longer run, and that nobody may replace.
        wrapped: The methods that are wrapped now, by the object's id and the method's name.
    """

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self.undo: list[Callable[[], object]] = []
        self.stock_clips: list[StockClip | LatePatches] = []
        self.wrapped: dict[tuple[int, str], _Wrapped] = {}

    def claim(self, target: object) -> None:
        holder = holder_of(target)
        if holder is self._owner:
            return
        if holder is not None:
            holder.detach()
        vars(target)[_OWNER] = self._owner
        self.undo.append(functools.partial(_restore, target, _OWNER, _ABSENT))

    def add(self, target: object, name: str, value: object) -> None:
        self.claim(target)
        attributes = vars(target)
        copier = attributes.get(_COPIER)
        if not isinstance(copier, _Copier):
            copier = attributes[_COPIER] = _Copier(target, is_root=target is self._owner.target)
            self.undo.append(functools.partial(_restore, target, _COPIER, _ABSENT))
        shadowed = attributes.get(name, _ABSENT)
        copier.shadowed.setdefault(name, shadowed)
        attributes[name] = value

        def undo() -> None:
            if vars(target).get(name) is value:  # Otherwise somebody has wrapped it in turn.
                _restore(target, name, shadowed)

        self.undo.append(undo)

    def wrap(self, target: object, name: str, hook: Callable[..., object]) -> None:
        require(target, name)
        self.claim(target)
        original = getattr(target, name)
        wrapped = self.wrapped[id(target), name] = _Wrapped(hook)

        @functools.wraps(getattr(original, "__func__", original))
        def method(obj: object, *args: object, **kwargs: object) -> object:
            if wrapped.hook is None:  # Somebody else's wrapper still calls this, after `detach`.
                return original(*args, **kwargs)
            wrapped.called_through = vars(obj).get(name)
            return wrapped.hook(original, *args, **kwargs)

        def undo() -> None:
            wrapped.hook = wrapped.called_through = None
            self.wrapped.pop((id(target), name), None)

        # A learning-rate scheduler expects an optimizer's step to be a bound method.
        self.add(target, name, types.MethodType(method, target))
        self.undo.append(undo)

    def on_copy(
        self, target: object, finish: Callable[..., object], arguments: Callable[[], Iterable[Any]]
    ) -> None:
        vars(target)[_COPIER].recipe = finish, arguments

    def watch(self, clip: "StockClip | LatePatches") -> None:
        self.stock_clips.append(clip)
        self.undo.append(functools.partial(self.stock_clips.remove, clip))

    def undo_to(self, count: int) -> None:
        """Undoes all changes but the first `count`, the latest first."""
        while len(self.undo) > count:
            self.undo.pop()()


def _restore(target: object, name: str, value: object) -> None:
    vars(target).pop(name, None)
    if value is not _ABSENT:
        vars(target)[name] = value


# Other people's changes.


class StockClip:
    """A framework's method that gradclip replaces.

    Args:
        owner: The object or the class that has the method.
        packages: The top-level packages in which the framework defines it.
    """

    def __init__(self, owner: object, name: str, packages: tuple[str, ...]) -> None:
        self._owner = owner
        self._name = name
        self._packages = packages
        self._checked: object = None  # The method as the latest check has found it.

    def check(self) -> None:
        """Raises RuntimeError if a subclass or a patch has put other code in the method's place."""
        method = getattr(self._owner, self._name, None)
        if method == self._checked:
            return
        module = _foreign_module(method, self._packages)
        if module is not None:
            kind = self._owner if isinstance(self._owner, type) else type(self._owner)
            raise RuntimeError(
                f"{kind.__name__}.{self._name} has been replaced by code from {module}, which "
                "would no longer run, since gradclip clips in its place. Pass replace_clip=True "
                "to drop that code, or remove the replacement. To log the norm, read handle.report."
            )
        self._checked = method


class LatePatches:
    """Notices a clip that somebody sets on the object itself, after gradclip has wrapped it.

    A patch that passes the call on to gradclip's method, as a logging wrapper does, is accepted.
    Any other patch clips by itself, so gradclip would measure gradients that are already clipped.
    """

    def __init__(
        self, patches: Patches, target: object, names: tuple[str, ...], packages: tuple[str, ...]
    ) -> None:
        self._patches = patches
        self._target = target
        self._names = names
        self._packages = packages
        self._checked = self._attributes()

    def _attributes(self) -> list[object]:
        return list(map(getattr(self._target, "__dict__", {}).get, self._names))

    def check(self) -> None:
        """Raises RuntimeError if such a patch has been set since the last check."""
        attributes = self._attributes()
        if attributes == self._checked:
            return
        refusal = None
        for name, method in zip(self._names, attributes, strict=True):
            wrapped = self._patches.wrapped.get((id(self._target), name))
            module = _foreign_module(method, self._packages, stop_at_gradclip=True)
            if wrapped is None or module is None:
                continue
            if wrapped.called_through is method:
                # Wrappers around the other methods may never be called, so they cannot be judged.
                refusal = None
                break
            refusal = refusal or (
                f"{type(self._target).__name__}.{name} has been replaced by code from {module} "
                "since gradclip was attached, and that code has not called gradclip's clip. Remove "
                "the replacement, or make it before attach and pass replace_clip=True to drop it."
            )
        if refusal is not None:
            raise RuntimeError(refusal)
        self._checked = attributes


def _foreign_module(
    method: object, packages: tuple[str, ...], *, stop_at_gradclip: bool = False
) -> str | None:
    """Returns the first module outside `packages` that the method or its wrappers come from."""
    while method is not None:
        module = _defining_module(method)
        package = module.partition(".")[0]
        if stop_at_gradclip and package == "gradclip":
            return None
        method = getattr(method, "__wrapped__", None)
        is_harmless_wrapper = method is not None and package in _HARMLESS_PACKAGES
        if package not in packages and not is_harmless_wrapper:
            return module
    return None


def _defining_module(method: object) -> str:
    """A function's `__module__` would not do, because `functools.wraps` copies the original's."""
    function = getattr(method, "__func__", method)
    if isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__globals__", {}).get("__name__", type(function).__module__))


# Copies and pickles. None of the classes below is named in a pickle.


class _Copier:
    """A wrapped object's ``__reduce_ex__``.

    A copy must not keep the hooks, because they would act on the original.

    Attributes:
        shadowed: What each changed attribute was before.
        recipe: The arguments of `Attachment.on_copy`, if that has been called.
    """

    def __init__(self, target: object, *, is_root: bool) -> None:
        self.shadowed: dict[str, object] = {_OWNER: _ABSENT, _COPIER: _ABSENT}
        self.recipe: tuple[Callable[..., object], Callable[[], Iterable[object]]] | None = None
        self._target = target
        self._is_root = is_root

    def __call__(self, protocol: int) -> tuple[Any, ...]:
        if self.recipe is not None:
            finish, arguments = self.recipe
            return _Finish(finish), (_Unattached(self._reduce_unattached(protocol)), *arguments())
        if self._is_root or hasattr(self._target, "param_groups"):
            raise TypeError(
                f"This {type(self._target).__name__} cannot be copied or pickled while gradclip is "
                "attached, since the copy would not clip. Call the handle's detach() first, and "
                "attach to the copy."
            )
        return self._reduce_unattached(protocol)

    def _reduce_unattached(self, protocol: int) -> tuple[Any, ...]:
        kind: Any = type(self._target)
        reduced = list(kind.__reduce_ex__(self._target, protocol))
        if len(reduced) > 2 and isinstance(reduced[2], dict):
            state = {name: self.shadowed.get(name, value) for name, value in reduced[2].items()}
            reduced[2] = {name: value for name, value in state.items() if value is not _ABSENT}
        return tuple(reduced)


class _Unattached:
    """Turns into the object without gradclip's hooks, when it is deep-copied or unpickled."""

    def __init__(self, reduced: tuple[Any, ...]) -> None:
        self._reduced = reduced

    def __reduce__(self) -> tuple[Any, ...]:
        # pickle lets only an object of the class itself name its constructor, so this hides it.
        constructor, *rest = self._reduced
        return (functools.partial(constructor), *rest)


class _Finish:
    """Calls the function that finishes a copy, and refuses a shallow copy."""

    def __init__(self, finish: Callable[..., object]) -> None:
        self._finish = finish

    def __call__(self, copy: object, *arguments: object) -> object:
        if isinstance(copy, _Unattached):
            raise TypeError(
                "copy.copy cannot copy this object while gradclip is attached, since the two would "
                "share their gradients and clip them twice. Use copy.deepcopy, or call the "
                "handle's detach() first."
            )
        return self._finish(copy, *arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (self._finish,)
