"""Keeps pickles loadable when the package's private modules move.

A pickle names each class and function by its module. Today's pickles name only public objects,
under the module `gradclip`. Releases up to 0.2 named private modules, so those names are
registered in `sys.modules` as stand-ins, which import the present objects on first use.
"""

import pkgutil
import sys
from types import ModuleType
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

_ATTACHMENT = "gradclip.integrations._attachment.old_pickles"

# For each module that release 0.2 named in pickles: its objects, and where each is today.
_OLD_NAMES = {
    "_attachment": {},
    "_attachment.attachment": {
        "Attachment": "gradclip:Attachment",
        "_with_cap": f"{_ATTACHMENT}:ignored",
    },
    "_attachment.clippers": {"Clippers": f"{_ATTACHMENT}:Attributes"},
    "_attachment.patches": {
        "Patches": f"{_ATTACHMENT}:Attributes",
        "_call": f"{_ATTACHMENT}:call",
        "_finished": f"{_ATTACHMENT}:call",
        "_restore": f"{_ATTACHMENT}:ignored",
    },
    "_attachment.stock": {"StockClip": f"{_ATTACHMENT}:StockClip"},
    "_clipper": {},
    "_clipper.clipper": {"Clipper": "gradclip:Clipper"},
    "_clipper.groups": {"Group": "gradclip._clip.old_pickles:Group"},
    "_clipper.report": {"_copied": "gradclip._clip.old_pickles:report"},
    "_clipper.run": {
        "Run": "gradclip._clip.old_pickles:Run",
        "Settings": "gradclip._clip.old_pickles:Settings",
    },
    "_plan": {},
    "_plan.sharding": {
        "Sharding": "gradclip:Sharding",
        "ShardingOptions": "gradclip._clip.old_pickles:ShardingOptions",
    },
    "_trace": {},
    "_trace.tracer": {"_ForwardHook": "gradclip._clip.trace.tracer:_ForwardHook"},
    "integrations._lightning.steps": {"_as_it_is": f"{_ATTACHMENT}:unchanged"},
}


def public(kind: _Class) -> _Class:
    """Makes pickles and reprs name a class as `gradclip.Name`, wherever it is defined."""
    kind.__module__ = "gradclip"
    return kind


class _MovedModule(ModuleType):
    """Stands in for a module that no longer exists, and has only the objects that pickles name."""

    def __getattr__(self, name: str) -> object:
        places = _OLD_NAMES[self.__name__.removeprefix("gradclip.")]
        if name not in places:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(places[name])


def register_old_modules() -> None:
    """Lets pickles find the modules that release 0.2 named. It imports none of their objects."""
    for name in _OLD_NAMES:
        sys.modules[f"gradclip.{name}"] = _MovedModule(f"gradclip.{name}")
