"""Accelerate on the tests' device. What it offers only on a GPU is set in its state."""

import atexit
import gc
import os

from accelerate import FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import DistributedType

import zero
from exact import DEVICE
from models import gathered

_prepare_backend = PartialState._prepare_backend
atexit.register(gc.unfreeze)  # Or nanobind reports frozen objects as leaks.


def _on_gloo(state, cpu, *args):
    """Under DeepSpeed it finds no back end without a GPU, and would take itself for one process."""
    return _prepare_backend(state, True, *args)


def reset(kind):
    gc.freeze()  # The Trainer collects garbage in each run, and would scan every imported module.
    for state in (AcceleratorState, GradientState, PartialState):
        state._reset_state()
    for name in [name for name in os.environ if name.startswith("ACCELERATE_")]:
        del os.environ[name]
    if DEVICE == "cpu":
        os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
        PartialState._prepare_backend = _on_gloo
    if kind.startswith("zero"):
        zero.config(0)
        os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"


def use_scaler(accelerator, scaler):
    """It makes no scaler for a CPU."""
    if scaler.is_enabled():
        accelerator.scaler, accelerator.native_amp = scaler, True
        accelerator.state._mixed_precision = "fp16"


def use_fsdp(accelerator, kind):
    """Asked for FSDP on a CPU, it would silently run DDP."""
    if not kind.startswith("fsdp"):
        return
    version = int(kind[-1])
    options = {"use_orig_params": True} if version == 1 else {"reshard_after_forward": True}
    state = accelerator.state
    state.fsdp_plugin = FullyShardedDataParallelPlugin(
        fsdp_version=version, state_dict_type="FULL_STATE_DICT", **options
    )
    state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP


def weights(model, kind):
    local = sum(getattr(p, "_local_tensor", p).numel() for p in model.parameters())
    whole = zero.weights(model) if kind.startswith("zero") else gathered(model)
    assert (local < sum(w.numel() for w in whole.values())) == (kind in ("fsdp1", "fsdp2", "zero3"))
    return whole
