"""The recipes for diffusers, timm, bitsandbytes and torchao, beside training without gradclip.

Each attached run gets one more step than its reference, with a NaN in it. The weights agree only if
that step is skipped without a trace.
"""

import json
import math
import re
from pathlib import Path

import bitsandbytes as bnb
import pytest
import timm
import torch
import torchao.optim
from accelerate.state import AcceleratorState, GradientState
from diffusers import DDPMScheduler, UNet2DModel
from diffusers.optimization import get_scheduler
from timm.models import model_parameters
from timm.utils import NativeScaler
from torch.nn import functional

from doc_snippets import python_under
from scripts import ROOT

PAGE = "frameworks/recipes.md"

pytestmark = pytest.mark.filterwarnings("ignore:gradclip skipped step")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(code, **names):
    exec(code, names)
    return names


def logged(key):
    return [json.loads(line)[key] for line in Path("steps.jsonl").read_text().splitlines()]


def random_batches(*shape):
    return list(torch.randn(shape, generator=torch.Generator().manual_seed(1)))


def with_nan(batches, *, micro_batches=1):
    """Inserts a step of NaN after the first step."""
    bad = [torch.full_like(batches[0], math.nan)] * micro_batches
    return batches[:micro_batches] + bad + batches[micro_batches:]


def train_unet(code, batches):
    torch.manual_seed(0)
    unet = UNet2DModel(
        block_out_channels=(8,),
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        layers_per_block=1,
        norm_num_groups=2,
    )
    optimizer = torch.optim.SGD(unet.parameters(), lr=0.1, momentum=0.9)
    scheduler = get_scheduler("linear", optimizer, num_warmup_steps=0, num_training_steps=8)
    noising = DDPMScheduler()

    def denoising_loss(unet, batch):
        images, noise = batch
        timesteps = torch.tensor([100, 700])
        predicted = unet(noising.add_noise(images, noise, timesteps), timesteps).sample
        return 10 * functional.mse_loss(predicted, noise)

    names = {"optimizer": optimizer, "lr_scheduler": scheduler, "denoising_loss": denoising_loss}
    run(code, unet=unet, batches=batches, **names)
    return unet.state_dict()


@pytest.fixture
def fresh_accelerate():
    """Accelerate's state lasts for the whole process, and other tests' Trainers change it."""
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def test_diffusers(fresh_accelerate):
    code, batches = python_under(PAGE, "diffusers"), random_batches(6, 2, 2, 3, 8, 8)
    ours = train_unet(code, with_nan(batches, micro_batches=2))
    stock = train_unet(re.sub(r"(?m)^gradclip\.attach.*", "", code), batches)
    torch.testing.assert_close(ours, stock)
    assert logged("clipped") == [True, False, True, True]
    assert logged("skipped") == [False, True, False, False]


def train_with_timm(code, batches, **clip):
    torch.manual_seed(0)
    sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 8, "depth": 1, "num_heads": 1}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=3, **sizes)
    optimizer, scaler = run(code, model=model)["optimizer"], NativeScaler("cpu")
    for batch in batches:
        loss = 10 * functional.cross_entropy(model(batch), torch.tensor([0, 1]))
        parameters = model_parameters(model, exclude_head=clip.get("clip_mode") == "agc")
        scaler(loss, optimizer, parameters=parameters, **clip)
        optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("row", range(3), ids=["norm", "value", "agc"])
def test_timm(row):
    text = (ROOT / "docs" / PAGE).read_text(encoding="utf-8")
    table = re.findall(r"\| `--clip-grad (\S+)(?: --clip-mode (\w+))?` \| `(.*)` \|", text)
    limit, mode, keywords = table[row]
    code, batches = python_under(PAGE, "timm"), random_batches(3, 2, 3, 8, 8)
    ours = train_with_timm(code.replace('rule="norm(1.0)"', keywords), with_nan(batches))
    stock_code = re.sub(r"(?m)^gradclip\.attach.*", "", code)
    stock = train_with_timm(stock_code, batches, clip_grad=float(limit), clip_mode=mode or "norm")
    torch.testing.assert_close(ours, stock)
    assert logged("clipped") == [True, False, True, True]


def wide_layer():
    torch.manual_seed(0)
    return torch.nn.Linear(64, 64)  # Both packages quantize only tensors of 4,096 elements or more.


@pytest.mark.parametrize(
    ("heading", "stock_class"),
    [("bitsandbytes", bnb.optim.AdamW8bit), ("torchao", torchao.optim.AdamW8bit)],
)
@torch.compiler.set_stance("force_eager")  # Otherwise torchao compiles its step.
def test_an_8_bit_optimizer(heading, stock_class):
    # The batches differ in size, because Adam's step does not show a constant factor.
    pairs = zip((1, 30, 3), random_batches(3, 4, 64), strict=True)
    batches = [size * batch for size, batch in pairs]
    ours = wide_layer()
    optimizer = run(python_under(PAGE, heading), model=ours)["optimizer"]
    for batch in with_nan(batches):
        ours(batch).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    stock, norms = wide_layer(), []
    optimizer = stock_class(stock.parameters())
    for batch in batches:
        stock(batch).square().sum().backward()
        norms.append(torch.nn.utils.clip_grad_norm_(stock.parameters(), 1.0).item())
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())
    first, skipped, *others = logged("grad_norm")
    assert skipped is None and [first, *others] == pytest.approx(norms, rel=1e-5)
