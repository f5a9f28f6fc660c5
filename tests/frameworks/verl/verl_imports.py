"""Imports verl's engines, so that they load beside this torch."""

import sys
from unittest import mock

import torch

sys.modules["torchtitan"] = None  # verl would import it for an engine that no test uses.

# megatron-core 0.16 names this at import. torch 2.16 has removed it.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    import verl.workers.engine  # noqa: F401
