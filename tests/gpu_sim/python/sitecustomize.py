"""Python imports this as it starts, so every process under `run` is set up for the stand-in GPU."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import spec_from_file_location


def _prepare_torch():
    from gpu_sim import operators

    operators.install()


class _Finder:
    """Gives gradclip the module whose kernels run on the host, and prepares torch once imported."""

    def find_spec(self, name, path=None, target=None):
        if name == "gradclip._native":
            return spec_from_file_location(name, os.environ["GPU_SIM_BUILD"] + "/_native.so")
        if name != "torch":
            return None
        spec = PathFinder.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_prepare(torch):
            execute(torch)
            torch.cuda._lazy_call(_prepare_torch)

        spec.loader.exec_module = execute_and_prepare
        return spec


sys.meta_path.insert(0, _Finder())
