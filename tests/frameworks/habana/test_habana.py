"""optimum-habana's real GaudiTrainer, on CPU tensors. Gaudi's driver has a stand-in."""

import importlib.abc
import importlib.machinery
import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

import gradclip
from models import gathered
from ranks import on_ranks
from training import BATCH, LIMIT, STEPS, Net, adaptive, assert_matches, reference, samples, sgd


class Driver(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "habana_frameworks":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        memory = dict.fromkeys(["InUse", "MaxInUse", "Limit"], 0)
        return mock.MagicMock(__spec__=spec, __path__=[], memory_stats=lambda device: memory)

    def exec_module(self, module):
        pass


def trainer_for(folder):
    os.environ.update(USE_TORCH_XLA="0", ACCELERATE_TORCH_DEVICE="cpu")
    import accelerate.utils
    import transformers.trainer  # noqa: F401

    assert not accelerate.utils.is_hpu_available()  # Cached from here on.
    sys.meta_path.append(Driver())
    installed = subprocess.CompletedProcess("", 1, "habana-torch-plugin 1.24.0\n")
    with mock.patch("subprocess.run", return_value=installed):
        import optimum.habana  # noqa: F401
    from optimum.habana import GaudiConfig, GaudiTrainer, GaudiTrainingArguments

    arguments = GaudiTrainingArguments(
        str(folder),
        use_cpu=True,
        use_lazy_mode=False,
        per_device_train_batch_size=BATCH // 2,
        max_steps=STEPS,
        max_grad_norm=LIMIT,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_steps=1,
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
    )
    model, config = Net(), GaudiConfig(use_fused_clip_norm=True)
    trainer = GaudiTrainer(
        model,
        config,
        arguments,
        train_dataset=samples(),
        optimizers=(sgd(model.parameters()), None),
    )
    # It wraps a model in DDP only for this type.
    trainer.accelerator.state.distributed_type = accelerate.DistributedType.MULTI_HPU
    trainer._get_train_sampler = torch.utils.data.SequentialSampler
    return trainer


def results(trainer):
    trainer.accelerator.wait_for_everyone()
    with open(f"{trainer.args.output_dir}/checkpoint-{STEPS}/trainer_state.json") as file:
        history = json.load(file, parse_constant=pytest.fail)["log_history"]
    return [entry["grad_norm"] for entry in history], gathered(trainer.model)


@on_ranks(2, pool="habana")
def test_clips_logs_and_skips(tmp_path):
    trainer = trainer_for(tmp_path)
    gradclip.attach(trainer)
    trainer.train()
    assert_matches(*results(trainer), reference())


@on_ranks(2, pool="habana")
def test_resuming(tmp_path):
    rule, paper = adaptive()
    for checkpoint in (None, str(tmp_path / "checkpoint-5")):
        trainer = trainer_for(tmp_path)
        gradclip.attach(trainer, rule=rule)
        trainer.train(checkpoint)
        result = results(trainer)
    assert_matches(*result, reference(paper))
