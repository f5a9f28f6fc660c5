"""The plugin for verl, which imports it in every process through the entry point `verl.plugins`.

It does nothing unless the environment has GRADCLIP_VERL. docs/frameworks/verl.md describes that.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

__all__: list[str] = []

_SETTING = "GRADCLIP_VERL"
_REGISTRY_MODULE = "verl.workers.engine.base"


class _RegistryFinder:
    """Hooks verl's registry of engines when verl itself imports it.

    To import it from here would load every training backend into the processes that only generate
    text, and would fix verl's choice of hardware before later plugins have registered theirs.
    """

    def __init__(self, keywords_by_role: dict[str, dict[str, Any]]) -> None:
        self._keywords_by_role = keywords_by_role

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _REGISTRY_MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        loader: Any = spec.loader
        run_module = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run_module(module)
            self.hook(module)

        loader.exec_module = exec_module
        return spec

    def hook(self, module: ModuleType) -> None:
        from gradclip.integrations._verl.engines import attach_to_new_engines

        attach_to_new_engines(module.EngineRegistry, self._keywords_by_role)


def _start(setting: str) -> None:
    try:
        from gradclip.integrations._verl.setting import keywords_by_role

        finder = _RegistryFinder(keywords_by_role(setting))
        if _REGISTRY_MODULE in sys.modules:
            finder.hook(sys.modules[_REGISTRY_MODULE])
        else:
            sys.meta_path.insert(0, finder)
    except Exception as error:
        # verl swallows a plugin's Exception, and would train without gradclip.
        raise SystemExit(f"gradclip cannot start with {_SETTING}={setting!r}: {error}") from error


if os.environ.get(_SETTING):
    _start(os.environ[_SETTING])
