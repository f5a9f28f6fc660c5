"""The plugin for verl, which imports it in every process through the entry point `verl.plugins`.

The plugin does nothing unless the environment variable GRADCLIP_VERL is set.
docs/frameworks/verl.md describes that variable.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

__all__: list[str] = []

_VARIABLE = "GRADCLIP_VERL"
_REGISTRY_MODULE = "verl.workers.engine.base"


class _RegistryFinder:
    """An import hook that attaches to verl's registry of engines when verl itself imports it.

    Importing the registry from this plugin would load every training backend into the processes
    that only generate text. It would also fix verl's choice of hardware before later plugins have
    registered theirs.
    """

    def __init__(self, keywords_by_role: Mapping[str, dict[str, Any]]) -> None:
        self._keywords_by_role = keywords_by_role

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Finds the registry's module as usual, and has its loader call `hook_registry`."""
        if name != _REGISTRY_MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        run_module = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run_module(module)
            self.hook_registry(module)

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec

    def hook_registry(self, module: ModuleType) -> None:
        from gradclip.integrations._verl.engines import attach_to_new_engines

        attach_to_new_engines(module.EngineRegistry, self._keywords_by_role)


def _start(setting: str) -> None:
    try:
        from gradclip.integrations._verl.setting import keywords_by_role

        finder = _RegistryFinder(keywords_by_role(setting))
        if _REGISTRY_MODULE in sys.modules:
            finder.hook_registry(sys.modules[_REGISTRY_MODULE])
        else:
            sys.meta_path.insert(0, finder)
    except Exception as error:
        # verl ignores an Exception from a plugin, and would go on to train without gradclip.
        raise SystemExit(f"gradclip cannot start with {_VARIABLE}={setting!r}. {error}") from error


if os.environ.get(_VARIABLE):
    _start(os.environ[_VARIABLE])
