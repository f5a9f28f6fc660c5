"""Tells a framework's own clip from one that a subclass or a patch has put in its place."""

from typing import Any, NamedTuple

# Their wrappers, such as torch.no_grad, add no clipping.
_HARMLESS_WRAPPERS = ("gradclip", "torch")


class StockClip(NamedTuple):
    """A method that gradclip replaces, and the top-level packages in which it is at home."""

    owner: Any
    name: str
    packages: tuple[str, ...]

    def check(self) -> None:
        """`owner` is an object, or a class."""
        method = getattr(self.owner, self.name, None)
        while method is not None:
            module = _defining_module(method)
            package = module.partition(".")[0]
            method = getattr(method, "__wrapped__", None)
            if package in self.packages or (method is not None and package in _HARMLESS_WRAPPERS):
                continue
            kind = self.owner if isinstance(self.owner, type) else type(self.owner)
            raise RuntimeError(
                f"{kind.__name__}.{self.name} has been replaced by code from {module}, which "
                "would no longer run, since gradclip clips in its place. Pass replace_clip=True "
                "to drop that code, or remove the replacement. To log the norm, read handle.report"
            )


def _defining_module(method: Any) -> str:
    """A function's `__module__` would not do, since `functools.wraps` copies the original's."""
    method = getattr(method, "__func__", method)
    method = getattr(method, "func", method)  # That of a functools.partial.
    return str(getattr(method, "__globals__", {}).get("__name__", type(method).__module__))
