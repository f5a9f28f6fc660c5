"""BatchNorm's last finite statistics are saved in each step, and restored in a skipped step."""

import copy
import gc
import math
import random
import weakref

import pytest
import torch
from torch import nn

from exact import DEVICE
from gradclip import Clipper, Norm

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU, or make gpu-sim")
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.fixture(autouse=True, params=["1", "0"] if DEVICE == "cuda" else ["1"])
def _with_and_without_kernels(request, monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", request.param)


class Model(nn.ModuleList):
    """Normalization layers, and one weight whose gradient decides whether a step is skipped."""

    def __init__(self, *layers):
        super().__init__(layers)
        self.weight = nn.Parameter(torch.zeros(1, device=DEVICE))


def layer_of(channels=3, dtype=torch.float32):
    return nn.BatchNorm1d(channels, affine=False, device=DEVICE, dtype=dtype)


def step(clipper, model, *, skipped):
    model.weight.grad = torch.full_like(model.weight, math.nan if skipped else 0.5)
    assert clipper.clip().skipped == skipped


def move_on(layer):
    """Changes the statistics in place, as a forward pass does."""
    for buffer in (layer.running_mean, layer.running_var):
        buffer.copy_(torch.randn(buffer.shape))
    layer.num_batches_tracked.add_(1)


def statistics(module):
    return {name: buffer.to("cpu", copy=True) for name, buffer in module.named_buffers()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_recovers(clipper, model, layer):
    """Runs good and bad steps in turn. The first after a change may take another path."""
    for _ in range(2):
        move_on(layer)
        step(clipper, model, skipped=False)
        expected = statistics(model)
        move_on(layer)
        layer.running_var[-1] = math.inf
        step(clipper, model, skipped=True)
        assert_same(statistics(model), expected)


@pytest.mark.parametrize("strided", [False, True])
def test_each_layer_gets_its_own_last_finite_statistics(strided):
    choose = random.Random(0)
    torch.manual_seed(0)
    model = Model(*(layer_of(size, dtype) for size in (1, 5, 256, 777) for dtype in DTYPES))
    if strided:
        for layer in model:
            layer.running_var = layer.running_var.repeat(2)[::2]
    clipper = Clipper(model)
    last_finite = [statistics(layer) for layer in model]
    for skipped in (True, False, False, True, True, False, True):
        expected = []
        for index, layer in enumerate(model):
            move_on(layer)
            if choose.random() < 0.5:
                last_finite[index] = statistics(layer)
            else:
                buffer = choose.choice([layer.running_mean, layer.running_var])
                position = choose.choice([0, -1, choose.randrange(len(buffer))])
                buffer[position] = choose.choice([math.nan, math.inf, -math.inf])
            expected.append(last_finite[index] if skipped else statistics(layer))
        step(clipper, model, skipped=skipped)
        # A GPU that decides by itself restores the statistics in every step.
        if skipped or DEVICE == "cpu":
            assert_same([statistics(layer) for layer in model], expected)


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_statistics_whose_sum_overflows_are_finite(dtype, strided):
    model = Model(layer_of(4, dtype))
    if strided:
        model[0].running_var = model[0].running_var.repeat(2)[::2]
    clipper = Clipper(model)
    model[0].running_var.fill_(torch.finfo(dtype).max)
    expected = statistics(model)
    step(clipper, model, skipped=True)
    assert_same(statistics(model), expected)


def test_more_layers_than_one_launch_takes():
    model = Model(*(layer_of(1) for _ in range(401)))
    clipper, expected = Clipper(model), statistics(model)
    for index in (0, 399, 400):
        model[index].running_mean.fill_(math.nan)
    step(clipper, model, skipped=True)
    assert_same(statistics(model), expected)


CHANGES = {
    "new buffer": lambda layer: setattr(layer, "running_var", layer.running_var.clone()),
    "new memory": lambda layer: setattr(layer.running_var, "data", layer.running_var.clone()),
    "new counter": lambda layer: layer.num_batches_tracked.set_(layer.num_batches_tracked + 1),
    "strided": lambda layer: setattr(layer, "running_var", layer.running_var.repeat(2)[::2]),
    "offset": lambda layer: setattr(layer, "running_var", layer.running_var.repeat(2)[3:]),
    "dtype": lambda layer: layer.double(),
    "two dtypes": lambda layer: setattr(layer, "running_var", layer.running_var.double()),
    "float counter": lambda layer: layer.type(torch.float32),
    "device": lambda layer: layer.cpu(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_saved_statistics_follow_a_changed_layer(change):
    model = Model(layer_of(), layer_of())
    clipper, layer = Clipper(model), model[1]
    assert_recovers(clipper, model, layer)
    before = statistics(model)
    CHANGES[change](layer)
    layer.running_var.fill_(math.nan)
    step(clipper, model, skipped=True)
    torch.testing.assert_close(statistics(model), before, rtol=0, atol=0, check_dtype=False)
    assert_recovers(clipper, model, layer)


@pytest.mark.parametrize("shape", [(2,), (9,), (2, 3)])
def test_resized_statistics_start_as_a_new_layers(shape):
    model = Model(layer_of(3))
    clipper, layer = Clipper(model), model[0]
    assert_recovers(clipper, model, layer)
    layer.running_mean.resize_(shape).fill_(math.nan)
    layer.running_var.resize_(shape).fill_(7)
    step(clipper, model, skipped=True)
    expected = [torch.zeros(shape), torch.ones(shape), torch.tensor(0)]
    assert_same(list(statistics(layer).values()), expected)
    assert_recovers(clipper, model, layer)


def test_a_replaced_layer_does_not_get_the_old_layers_statistics():
    model = Model(nn.BatchNorm1d(3, device=DEVICE))
    clipper = Clipper(model)
    assert_recovers(clipper, model, model[0])
    model[0] = nn.BatchNorm1d(3, device=DEVICE)
    expected = statistics(model)
    model[0].running_mean.fill_(math.nan)
    step(clipper, model, skipped=True)
    assert_same(statistics(model), expected)
    assert_recovers(clipper, model, model[0])


def test_layers_that_have_no_statistics_yet():
    lazy = nn.LazyBatchNorm1d(affine=False, device=DEVICE)
    on_meta = nn.BatchNorm1d(3, affine=False, device="meta")
    model = Model(nn.InstanceNorm1d(3), lazy, on_meta)
    clipper = Clipper(model)
    step(clipper, model, skipped=True)
    lazy(torch.randn(4, 3).to(DEVICE))
    on_meta.to_empty(device=DEVICE).reset_running_stats()
    assert_recovers(clipper, model, lazy)
    assert_recovers(clipper, model, on_meta)


def test_a_state_that_is_loaded_in_inference_mode():
    model = Model(layer_of())
    clipper, layer = Clipper(model), model[0]
    loaded = {name: value + 5 for name, value in layer.double().state_dict().items()}
    with torch.inference_mode():
        layer.load_state_dict(loaded)
    layer.load_state_dict(loaded)
    layer.running_mean.fill_(math.nan)
    step(clipper, model, skipped=True)
    assert_same(layer.state_dict(), loaded)


def test_the_saved_statistics_do_not_keep_a_layer_alive():
    model = Model(layer_of())
    step(Clipper(model), model, skipped=False)
    layer = weakref.ref(model[0])
    del model
    gc.collect()
    assert layer() is None


@needs_gpu
def test_a_graph_saves_and_restores_in_each_replay():
    model = Model(layer_of(300), layer_of(2))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)
    clipper, graph = Clipper(model, Norm(1)), torch.cuda.CUDAGraph()
    model.weight.grad = torch.ones_like(model.weight)
    clipper.step(optimizer)
    with torch.cuda.graph(graph):
        clipper.step(optimizer)
    initial = copy.deepcopy(model.state_dict())
    for loads in (False, False, True):
        move_on(model[0])
        model.weight.grad.fill_(1)
        graph.replay()
        if loads:
            model.load_state_dict(initial)
        move_on(model[1])
        expected = statistics(model)
        move_on(model[0])
        model[0].running_mean[299] = math.nan
        model.weight.grad.fill_(math.nan)
        graph.replay()
        assert_same(statistics(model), expected)
