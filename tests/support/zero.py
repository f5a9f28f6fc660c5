"""DeepSpeed on the device of the tests: the CPU with Gloo, or CUDA with NCCL."""

import importlib

from exact import DEVICE
from training import BATCH


def use_gloo_alone():
    """Spares the minute that DeepSpeed takes to compile its shared-memory operator."""
    importlib.import_module("deepspeed.comm.torch").build_shm_op = lambda: None


def fp16(**settings):
    """DeepSpeed refuses fp16 on most CPUs, though torch computes it on all."""
    from deepspeed.accelerator import get_accelerator

    get_accelerator().is_fp16_supported = lambda: True
    return {"enabled": True, "initial_scale_power": 6, "hysteresis": 1, **settings}


def config(stage, offload=False, bf16=False, overlap_comm=None, **more):
    use_gloo_alone()
    zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    zero.update({"stage3_param_persistence_threshold": 0} if stage == 3 else {})
    if offload:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": DEVICE != "cpu"}
    if overlap_comm is not None:
        zero["overlap_comm"] = overlap_comm
    return {
        "train_micro_batch_size_per_gpu": BATCH // 2,
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "fp16": {"enabled": False},
        "bf16": {"enabled": bf16},
        **more,
    }


def weights(module):
    """One by one: older versions wait only for the last of several, which Gloo may reorder."""
    import deepspeed

    whole = {}
    for name, parameter in module.named_parameters():
        with deepspeed.zero.GatheredParameters([parameter]):
            whole[name] = parameter.detach().clone()
    return whole


def backward(engine, loss):
    """Without ZeRO, the engine's own backward forgets the loss scale."""
    if engine.fp16_enabled() and not engine.zero_optimization():
        loss = loss * loss_scale(engine)
    engine.backward(loss)


def loss_scale(engine):
    optimizer = engine.optimizer
    half = getattr(optimizer, "loss_scale_config", None)
    return optimizer.loss_scale if half is None else half.cur_scale
