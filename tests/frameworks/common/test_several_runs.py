"""An attachment that outlives its model: folds, trials, retries and a second run."""

import gc
import weakref

import lightning
import pytest
import torch
from accelerate import Accelerator
from transformers.trainer_pt_utils import LayerWiseDummyOptimizer

import accelerated
import gradclip
from fitting import QUIET, loader
from gradclip.integrations.lightning import GradClip
from gradclip.integrations.transformers import GradClipCallback
from hf_trainers import trainer_for
from lightning_modules import Plain
from ranks import on_ranks
from training import STEPS, Net, adaptive, batches, samples, sgd

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = {"groups": [{"params": "second.*", "exempt": True}], "per_parameter": True}


def through_callback(trainer, **options):
    callback = GradClipCallback(**options)
    trainer.add_callback(callback)
    return callback


either_way = pytest.mark.parametrize("attach", [gradclip.attach, through_callback])


def count_alive(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


def assert_has_the_models_names(report):
    assert list(report.as_dict()["norms"]) == [name for name, _ in Net().named_parameters()]


@either_way
def test_names_under_data_parallel(attach, tmp_path):
    trainer = trainer_for("single", tmp_path, save_strategy="no")
    trainer.args._n_gpu = 2
    handle = attach(trainer, **NAMES)
    trainer.train()
    assert isinstance(trainer.model_wrapped, torch.nn.DataParallel)
    assert_has_the_models_names(handle.report)


@on_ranks(2, pool="deepspeed")
def test_names_and_state_in_a_second_run_under_ddp(tmp_path):
    trainer = trainer_for("ddp", tmp_path, save_strategy="no")
    handle = gradclip.attach(trainer, **NAMES)
    for run in (1, 2):
        trainer.train()
        assert_has_the_models_names(handle.report)
        assert handle.report.step == run * STEPS


def train_fold(accelerator, net):
    model, optimizer = accelerator.prepare(net, sgd(net.parameters()))
    for batch in batches(bad=False):
        accelerator.backward(model(**batch)["loss"])
        optimizer.step()
        optimizer.zero_grad()
    return [weakref.ref(each) for each in (net, net.first.weight, optimizer.optimizer)]


def attached_accelerator():
    accelerated.reset("single")
    accelerator = Accelerator(cpu=True)
    return accelerator, gradclip.attach(accelerator, rule=adaptive()[0])


def test_each_fold_starts_afresh_and_is_freed():
    (accelerator, handle), states = attached_accelerator(), []
    for _ in range(2):
        references = train_fold(accelerator, Net())
        states.append(handle.state_dict())
        accelerator.free_memory()
        assert count_alive(references) == 0
    assert states[0] == states[1] and handle.report.step == STEPS


@pytest.mark.parametrize("goes_on_by", ["the same model", "a loaded state"])
def test_the_state_can_outlast_free_memory(goes_on_by):
    (accelerator, handle), net = attached_accelerator(), Net()
    train_fold(accelerator, net)
    accelerator.free_memory()
    if goes_on_by == "a loaded state":
        net = Net()
        handle.load_state_dict(handle.state_dict())
    train_fold(accelerator, net)
    assert handle.report.step == 2 * STEPS


def test_a_second_fit_of_lightning_goes_on_only_with_the_same_module():
    callback, first, steps = GradClip(adaptive()[0]), Plain(), []
    for module in (first, first, Plain()):
        lightning.Trainer(**QUIET, callbacks=[callback]).fit(module, loader(batches(bad=False)))
        steps.append(callback.report.step)
    assert steps == [STEPS, 2 * STEPS, STEPS]


@either_way
@pytest.mark.parametrize("is_search", [False, True])
def test_each_model_from_model_init_starts_afresh_and_is_freed(attach, is_search, tmp_path):
    trainer, models = trainer_for("single", tmp_path, save_strategy="no"), []

    def model_init():
        model = Net()
        models.append(weakref.ref(model.first.weight))
        return model

    trainer.model_init = model_init
    if is_search:  # `hyperparameter_search` makes a new Accelerator there, for each trial.
        trainer._hp_search_setup = lambda trial: trainer.create_accelerator_and_postprocess()
    handle = attach(trainer, rule=adaptive()[0])
    for _ in range(3):
        trainer.train()
        assert handle.report.step == STEPS
    assert count_alive(models) == 1


@on_ranks(2, pool="deepspeed")
def test_retries_with_a_smaller_batch_free_their_zero_optimizers(tmp_path):
    def count_left(attached):
        trainer = trainer_for("zero2", tmp_path, save_strategy="no", auto_find_batch_size=True)
        trainer.args.deepspeed_plugin.deepspeed_config["train_micro_batch_size_per_gpu"] = "auto"
        trainer._train_batch_size, trainer.train_dataset = 8, samples(bad=False)
        optimizers, compute_loss = [], trainer.compute_loss

        def run_out_of_memory_at_first(*args, **kwargs):
            if len(optimizers) < 3:
                optimizers.append(weakref.ref(trainer.model_wrapped.optimizer))
                trainer.optimizer = None
                raise RuntimeError("CUDA out of memory.")
            return compute_loss(*args, **kwargs)

        trainer.compute_loss = run_out_of_memory_at_first
        handle = gradclip.attach(trainer) if attached else None
        trainer.train()
        assert not attached or handle.report.step == STEPS
        return count_alive(optimizers)

    assert count_left(attached=True) == count_left(attached=False) == 0


@either_way
def test_a_layer_wise_optimizer_is_refused_before_any_weight_moves(attach, tmp_path):
    trainer = trainer_for("single", tmp_path, save_strategy="no")
    optimizers = {each: torch.optim.SGD([each], 1) for each in trainer.model.parameters()}
    for parameter in optimizers:
        parameter.register_post_accumulate_grad_hook(lambda each: optimizers[each].step())
    trainer.optimizer = LayerWiseDummyOptimizer(optimizers)
    attach(trainer)
    with pytest.raises(RuntimeError, match=r"during the backward pass.*without '_layerwise'"):
        trainer.train()
    torch.testing.assert_close(trainer.model.state_dict(), Net().state_dict(), rtol=0, atol=0)
