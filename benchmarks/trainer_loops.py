"""A few steps in each framework, stock or attached, with AdamW. It is fused where that is a choice.

Each loop takes the limit, a function that attaches or does nothing, and one to call when a backward
pass has ended. It returns the number of gradient elements on this rank.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from gradclip._cli.bench.timing import gpt2_shapes

STEPS = 4
Attach = Callable[..., object]
Mark = Callable[[], None]
Loop = Callable[[float, Attach, Mark], int]

_QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


class Model(nn.Module):
    """GPT-2's parameters, with gradients of norm 111 that take little time to make."""

    def __init__(self, end_of_backward: Mark = lambda: None) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(shape) for shape in gpt2_shapes())
        self.size = sum(weight.numel() for weight in self.weights)
        self._end_of_backward = end_of_backward

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        loss = 0.01 * torch.stack([weight.sum() for weight in self.weights]).sum()
        engine = torch.autograd.Variable._execution_engine
        loss.register_hook(lambda _: engine.queue_callback(self._end_of_backward))
        return {"loss": loss}

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-6, fused=True)


def transformers(limit: float, attach: Attach, mark: Mark) -> int:
    library, model = import_module("transformers"), Model(mark)
    with tempfile.TemporaryDirectory() as folder:
        arguments = library.TrainingArguments(
            folder, max_steps=STEPS, max_grad_norm=limit, save_strategy="no", use_cpu=True
        )
        trainer = library.Trainer(
            model,
            arguments,
            train_dataset=[{"x": 0.0}] * 100,
            optimizers=(model.optimizer(), None),
        )
        trainer.remove_callback(library.ProgressCallback)
        attach(trainer)
        trainer.train()
    return model.size


def lightning(limit: float, attach: Attach, mark: Mark) -> int:
    library, model = import_module("lightning"), Model(mark)
    methods = {
        "training_step": lambda self, batch: self.model(batch),
        "configure_optimizers": lambda self: self.model.optimizer(),
    }
    module = type("Module", (library.LightningModule,), methods)()
    module.model = model
    trainer = library.Trainer(
        accelerator="cpu",
        gradient_clip_val=limit,
        max_epochs=1,
        enable_model_summary=False,
        **_QUIET,
    )
    attach(trainer)
    trainer.fit(module, DataLoader(TensorDataset(torch.zeros(STEPS))))
    return model.size


def fabric(limit: float, attach: Attach, mark: Mark, by_rule: bool = False) -> int:
    """`by_rule` gives `attach` the limit, so that the loop needs no clip of its own."""
    launcher, net = import_module("lightning").Fabric(accelerator="cpu"), Model(mark)
    handle = attach(launcher, rule=f"norm({limit})" if by_rule else None)
    model, optimizer = launcher.setup(net, net.optimizer())
    for _ in range(STEPS):
        launcher.backward(model(torch.zeros(1))["loss"])
        if not (by_rule and handle):
            launcher.clip_gradients(model, optimizer, max_norm=limit, error_if_nonfinite=False)
        optimizer.step()
        optimizer.zero_grad()
    return net.size


def accelerate(limit: float, attach: Attach, mark: Mark, by_rule: bool = False) -> int:
    accelerator, net = import_module("accelerate").Accelerator(cpu=True), Model(mark)
    handle = attach(accelerator, rule=f"norm({limit})" if by_rule else None)
    model, optimizer = accelerator.prepare(net, net.optimizer())
    for _ in range(STEPS):
        accelerator.backward(model(torch.zeros(1))["loss"])
        if not (by_rule and handle):
            accelerator.clip_grad_norm_(model.parameters(), limit)
        optimizer.step()
        optimizer.zero_grad()
    return net.size


def deepspeed(limit: float, attach: Attach, mark: Mark, stage: int, offload: bool = False) -> int:
    os.environ.update(DS_ACCELERATOR="cpu")
    vars(import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None  # Gloo for both.
    zero: dict[str, Any] = {"stage": stage, "reduce_bucket_size": 5 * 10**7}
    if offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": limit,
        "zero_optimization": zero,
        "zero_force_ds_cpu_optimizer": False,
    }
    model = Model()
    initialize = import_module("deepspeed").initialize
    engine = initialize(model=model, optimizer=model.optimizer(), config=config)[0]
    attach(engine)
    for _ in range(STEPS):
        loss = engine(torch.zeros(1))["loss"]
        mark()  # Already here, since DeepSpeed may take its norms during the backward pass.
        engine.backward(loss)
        engine.step()
    engine.destroy()
    return model.size


def _from_the_tests(name: str) -> Any:
    """They know how to make these trainers run on a CPU. Their models get 2,048 features here."""
    tests = Path(__file__).parent.parent / "tests"
    folders = ("frameworks/megatron", "frameworks/torchtitan", "support")
    sys.path += {str(tests / folder) for folder in folders} - set(sys.path)
    import_module("trainer_imports")  # It lets these trainers be imported under this torch.
    runs = import_module(name)
    vars(runs)["WIDTH"] = 2048
    return runs


def megatron(limit: float, attach: Attach, mark: Mark) -> int:
    run = _from_the_tests("megatron_runs").Run(clip_grad=limit, lr=1e-6)
    attach(run.optimizer, model=run.model)
    for step in range(STEPS):
        run.backward(step)
        mark()
        run.optimizer.step()
    return sum(parameter.numel() for parameter in run.named.values())


def torchtitan(limit: float, attach: Attach, mark: Mark) -> int:
    runs = _from_the_tests("titan_runs")
    with tempfile.TemporaryDirectory() as folder:
        config = runs.recipe(folder, steps=STEPS, max_norm=limit)
        with runs.built(config) as trainer:
            attach(trainer)
            runs.before_each_update(trainer, lambda *_: mark())
            trainer.train()
            return sum(each.numel() for each in trainer.engine.model_parts[0].parameters())


# Each runs in a process of its own. With it stands the package that it needs.
LOOPS: dict[str, tuple[str, Loop]] = {
    "Transformers": ("transformers", transformers),
    "Lightning": ("lightning", lightning),
    "Fabric, `clip_gradients`": ("lightning", fabric),
    "Fabric, `rule=`": ("lightning", partial(fabric, by_rule=True)),
    "Accelerate, `clip_grad_norm_`": ("accelerate", accelerate),
    "Accelerate, `rule=`": ("accelerate", partial(accelerate, by_rule=True)),
    "DeepSpeed ZeRO-2": ("deepspeed", partial(deepspeed, stage=2)),
    "DeepSpeed ZeRO-2, offload": ("deepspeed", partial(deepspeed, stage=2, offload=True)),
    "DeepSpeed ZeRO-3, offload": ("deepspeed", partial(deepspeed, stage=3, offload=True)),
    "Megatron-Core": ("megatron", megatron),
    "torchtitan": ("torchtitan", torchtitan),
}
