"""Causes of a NaN, rebuilt on small models with random weights. `nan_causes` scores them.

Each cause's expected answer follows from how it is built. `report` is the GitHub issue or pull
request that describes such a failure. The code here is not taken from there.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

WIDTH, WORDS = 32, 50
Built = tuple[nn.Module, Callable[[], Tensor]]  # A model, and a function that returns its loss.


class Cause(NamedTuple):
    title: str
    report: str | None
    module: str | None  # The block.
    phase: str
    operation: str | None  # It is None where no operation is at fault.
    build: Callable[[], Built]
    rank: int = 0
    has_loss_scale: bool = False


CAUSES: list[Cause] = []


def cause(
    title: str, report: str | None, *expected: Any, **options: Any
) -> Callable[[Callable[[], Built]], None]:
    module, phase, operation = expected

    def add(build: Callable[[], Built]) -> None:
        CAUSES.append(Cause(title, report, module, phase, operation, build, **options))

    return add


class Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def transformer(architecture: str, head: str, **settings: Any) -> Any:
    transformers = import_module("transformers")
    config = getattr(transformers, f"{architecture}Config")(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        num_hidden_layers=3,
        num_attention_heads=2,
        bos_token_id=1,
        eos_token_id=1,
        attn_implementation="eager",
        **settings,
    )
    return getattr(transformers, architecture + head)(config)


def llama() -> Any:
    return transformer("Llama", "ForCausalLM", intermediate_size=WIDTH)


def gpt2() -> Any:
    return transformer("GPT2", "LMHeadModel")


def vit() -> Any:
    settings = {"img_size": 16, "patch_size": 8, "embed_dim": WIDTH, "depth": 3, "num_heads": 2}
    return import_module("timm").create_model("vit_tiny_patch16_224", num_classes=4, **settings)


def resnet() -> Any:
    return import_module("timm").create_model("test_resnet", num_classes=4)


def tokens() -> Tensor:
    return torch.arange(2, 18).view(2, 8)


def images() -> Tensor:
    return torch.randn(2, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def language_model(model: Any, *, float16: bool = False, **inputs: Tensor) -> Built:
    def loss() -> Tensor:
        with torch.autocast("cpu", torch.float16, enabled=float16):
            result: Tensor = model(**{"input_ids": tokens(), "labels": tokens(), **inputs}).loss
        return result

    return model, loss


def classifier(model: Any, loss: Callable[[Tensor], Tensor] | None = None) -> Built:
    if loss is not None:
        return model, lambda: loss(model(images()))
    return model, lambda: functional.cross_entropy(model(images()), torch.tensor([0, 1]))


def overconfident_classifier(loss: Callable[[Tensor], Tensor]) -> Built:
    model = resnet()
    model.fc.bias.data[0] = 200
    return classifier(model, loss)


class PooledBert(nn.Module):
    """BERT, followed by `pool`, which is given the hidden states and the attention mask."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.bert = transformer("Bert", "Model", intermediate_size=WIDTH)
        self.pool, self.head = pool, nn.Linear(WIDTH, 1)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        result: Tensor = self.head(self.pool(self.bert(ids, mask).last_hidden_state, mask))
        return result


def with_an_empty_text(pool: nn.Module) -> Built:
    model, mask = PooledBert(pool), torch.tensor([[1] * 8, [0] * 8])
    return model, lambda: model(tokens(), mask).square().mean()


# Masks and empty batches.


@cause(
    "Fully masked attention row, Llama",
    "pytorch/pytorch#41508",
    "model.layers.0",
    "forward",
    "softmax",
)
def _() -> Built:
    mask = torch.full((2, 1, 8, 8), -math.inf).triu(1)
    mask[0, 0, :, 0] = -math.inf  # Left padding leaves the first token nothing to attend to.
    return language_model(llama(), attention_mask=mask)


@cause(
    "Attention pooling of an empty text, BERT",
    "pytorch/pytorch#27968",
    "pool",
    "forward",
    "softmax",
)
def _() -> Built:
    class Pool(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

        def forward(self, x: Tensor, mask: Tensor) -> Any:
            return self.attention(x[:, :1], x, x, key_padding_mask=mask == 0)[0]

    return with_an_empty_text(Pool())


@cause("Mean pooling of an empty text, BERT", None, "pool", "forward", "div")
def _() -> Built:
    class Pool(nn.Module):
        def forward(self, x: Tensor, mask: Tensor) -> Tensor:
            return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    return with_an_empty_text(Pool())


@cause("A batch with no labels, GPT-2", "pytorch/pytorch#70348", None, "loss", "nll_loss")
def _() -> Built:
    return language_model(gpt2(), labels=torch.full((2, 8), -100))


@cause(
    "A transcript longer than its audio, wav2vec 2.0",
    "wenet-e2e/wenet#2299",
    None,
    "loss",
    "ctc_loss",
)
def _() -> Built:
    convolutions = {"conv_dim": [8], "conv_stride": [8], "conv_kernel": [8], "mask_time_prob": 0}
    model = transformer("Wav2Vec2", "ForCTC", intermediate_size=WIDTH, layerdrop=0, **convolutions)
    return model, lambda: model(images()[:, 0, :2].flatten(1), labels=tokens()).loss


@cause("Entropy of masked logits, GPT-2", None, None, "loss", "mul")
def _() -> Built:
    model = gpt2()

    def loss() -> Tensor:
        logits = model(tokens()).logits.masked_fill(torch.arange(WORDS) < 5, -math.inf)
        result: Tensor = (logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()
        return result

    return model, loss


# Overflows in float16.


@cause(
    "fp16 overflow in a feed-forward layer, T5",
    "huggingface/transformers#5651",
    "encoder.block.1",
    "forward",
    "mm",
    has_loss_scale=True,
)
def _() -> Built:
    model = transformer(
        "T5", "ForConditionalGeneration", d_kv=8, d_ff=WIDTH, decoder_start_token_id=0
    )
    layer = model.encoder.block[1].layer[1].DenseReluDense
    layer.wi.weight.data *= 1000
    layer.wo.weight.data *= 1000
    return language_model(model, float16=True)


@cause(
    "fp16 overflow in attention scores, Qwen2",
    "huggingface/transformers#33317",
    "model.layers.1",
    "forward",
    "bmm",
    has_loss_scale=True,
)
def _() -> Built:
    model = transformer("Qwen2", "ForCausalLM", intermediate_size=WIDTH, num_key_value_heads=2)
    model.model.layers[1].self_attn.q_proj.bias.data.fill_(300)
    model.model.layers[1].self_attn.k_proj.bias.data.fill_(300)
    return language_model(model, float16=True)


@cause(
    "fp16 overflow in a residual sum, GPT-2",
    "huggingface/transformers#12225",
    "transformer.h.1",
    "forward",
    "add",
)
def _() -> Built:
    model = gpt2().half()
    model.transformer.h[1].attn.c_proj.bias.data[0] = 4e4
    model.transformer.h[1].mlp.c_proj.bias.data[0] = 4e4
    return language_model(model)


@cause(
    "Adam's epsilon vanishes in fp16, GPT-2",
    "pytorch/pytorch#8860",
    "transformer.wte",
    "weights",
    None,
)
def _() -> Built:
    model, loss = language_model(gpt2().half())
    torch.autograd.backward(loss())
    torch.optim.Adam(model.parameters()).step()
    model.zero_grad()
    return model, loss


# Functions at the edge of their domain.


@cause(
    "A norm of zero features, ResNet",
    "richzhang/PerceptualSimilarity#69",
    "global_pool",
    "backward",
    "sqrt",
)
def _() -> Built:
    def pool(x: Tensor) -> Tensor:
        x = x * torch.tensor([0.0, 1.0]).view(2, 1, 1, 1)  # One image has no active feature.
        return (x / (x.square().sum(1, keepdim=True).sqrt() + 1e-10)).mean((2, 3))

    model = resnet()
    model.global_pool = Function(pool)
    return classifier(model)


def with_a_margin(margin: Callable[[Tensor], Tensor]) -> Built:
    """The features coincide with their class's centre, so that their cosine is exactly 1."""

    class Head(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.centres = nn.Parameter(torch.eye(4, WIDTH))

        def forward(self, x: Tensor) -> Tensor:
            return margin(functional.normalize(x) @ functional.normalize(self.centres).T)

    model = vit()
    model.head = Head()
    model.norm.weight.data.zero_()
    model.norm.bias.data[0] = 1
    return classifier(model)


@cause(
    "ArcFace's sine at a cosine of 1, ViT",
    "ronghuaiyang/arcface-pytorch#91",
    "head",
    "backward",
    "sqrt",
)
def _() -> Built:
    return with_a_margin(lambda cosine: 0.9 * cosine - 0.4 * (1 - cosine**2).sqrt())


@cause("An angle at a cosine of 1, ViT", "pytorch/pytorch#61810", "head", "backward", "acos")
def _() -> Built:
    return with_a_margin(lambda cosine: (cosine.acos() + 0.5).cos())


@cause(
    "The deviation of one element, ResNet", "pytorch/pytorch#4320", "global_pool", "forward", "std"
)
def _() -> Built:
    model = resnet()  # It shrinks these images to one pixel.
    model.global_pool = Function(lambda x: x.mean((2, 3)) + x.std((2, 3)))
    return classifier(model)


def with_an_activation(function: Callable[[Tensor], Tensor], bias: float = 0) -> Built:
    model = vit()
    model.blocks[1].mlp.act = Function(function)
    model.blocks[1].mlp.fc1.bias.data[0] = bias
    return classifier(model)


@cause(
    "A root of a negative number behind `where`, ViT",
    "pytorch/pytorch#187297",
    "blocks.1",
    "forward",
    "sqrt",
)
def _() -> Built:
    return with_an_activation(lambda x: torch.where(x > 0, x.sqrt(), x))


@cause(
    "The derivative of log at 0 behind `where`, ViT",
    "pytorch/pytorch#108618",
    "blocks.1",
    "backward",
    "log",
)
def _() -> Built:
    return with_an_activation(lambda x: torch.where(x > 0, (x * (x > 0)).log(), x))


@cause("Focal loss with gamma below 1, ResNet", "kornia/kornia#918", None, "loss", "pow")
def _() -> Built:
    def focal(logits: Tensor) -> Tensor:
        return -((1 - logits[:, 0].sigmoid()).pow(0.5) * functional.logsigmoid(logits[:, 0])).mean()

    return overconfident_classifier(focal)


@cause("The log of a probability of 0, ResNet", "mkocabas/focal-loss-keras#17", None, "loss", "log")
def _() -> Built:
    return overconfident_classifier(lambda logits: -logits.softmax(1)[:, 1].log().mean())


@cause(
    "A huge log-variance in a KL term, ResNet", "lucidrains/DALLE2-pytorch#138", None, "loss", "exp"
)
def _() -> Built:
    return overconfident_classifier(lambda x: (x[:, 0].exp() - x[:, 0] + x[:, 1] ** 2).mean())


# Kernels and memory.


class Mish(torch.autograd.Function):
    """Its forward pass is stable. Its derivative is a quotient of exponentials."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return functional.mish(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (x,) = context.saved_tensors
        e = x.exp()
        above = e * (4 * (x + 1) + 4 * e**2 + e**3 + e * (4 * x + 6))
        return gradient * above / (2 * e + e**2 + 2) ** 2


@cause(
    "An overflow in a custom backward, ViT", "AlexeyAB/darknet#3994", "blocks.1", "backward", "Mish"
)
def _() -> Built:
    return with_an_activation(Mish.apply, bias=40)


def with_padded_rows(expert: Callable[[nn.Module, Tensor], Tensor]) -> Built:
    """One block's feed-forward layer is given padded rows, as an expert of a mixture is."""

    class Padded(nn.Module):
        def __init__(self, mlp: nn.Module) -> None:
            super().__init__()
            self.mlp = mlp

        def forward(self, x: Tensor) -> Tensor:
            torch.use_deterministic_algorithms(True)  # This makes sure that the memory holds NaN.
            rows = torch.empty(20, WIDTH)
            torch.use_deterministic_algorithms(False)
            rows[:16] = x.flatten(0, 1)
            return expert(self.mlp, rows).view_as(x)

    model = llama()
    model.model.layers[1].mlp = Padded(model.model.layers[1].mlp)
    return language_model(model)


@cause(
    "Uninitialised padding with a weight of 0, Llama",
    "pytorch/pytorch#154557",
    "model.layers.1",
    "forward",
    "empty",
)
def _() -> Built:
    return with_padded_rows(lambda mlp, rows: torch.eye(16, 20) @ mlp(rows))


@cause(
    "Uninitialised padding in a weight's gradient, Llama",
    "NVIDIA/TransformerEngine#3116",
    "model.layers.1",
    "forward",
    "empty",
)
def _() -> Built:
    return with_padded_rows(lambda mlp, rows: mlp(rows)[:16])


# Data, weights and hardware.


@cause("A NaN pixel, ResNet", None, "", "input", None)
def _() -> Built:
    model, batch = resnet(), images()
    batch[0, 0, 3, 3] = math.nan
    return model, lambda: functional.cross_entropy(model(batch), torch.tensor([0, 1]))


@cause("One corrupt weight, Llama", None, "model.layers.1", "weights", None)
def _() -> Built:
    model = llama()
    model.model.layers[1].mlp.up_proj.weight.data[3, 3] = math.nan
    return language_model(model)


@cause(
    "One of two DDP ranks computes wrongly, torch's Transformer",
    None,
    "layers.1",
    "forward",
    "mul",
    rank=1,
)
def _() -> Built:
    layer = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 3)
    if dist.get_rank() == 1:  # A flipped bit of the exponent makes a value this much larger.
        encoder.layers[1].activation = lambda x: x * 2.0**64 * 2.0**70
    model = nn.parallel.DistributedDataParallel(encoder)
    return model, lambda: model(images().view(2, -1, WIDTH))[..., 0].mean()
