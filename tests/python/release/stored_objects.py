"""The objects whose pickles are in stored/COMMIT/objects/.

They use only what the user docs of commit 799ec57 show, and must stay as they are.
"""

import math

from stored_runs import GROUPS, Net, sgd

import gradclip
from stored import RULE


class HalvedNorm(gradclip.Norm):
    """A user's subclass of a built-in rule."""

    def limit(self, norm):
        return super().limit(norm) / 2


def rules():
    return [
        gradclip.Norm(2, norm_type=1, eps=0.5),
        gradclip.Value(0.25),
        gradclip.SkipAbove(10),
        gradclip.SkipSpikes(window=4),
        gradclip.ZClip(warmup_steps=2, max_norm=3),
        gradclip.AutoClip(50, history=3),
        gradclip.AGC(0.25),
        gradclip.AdaGC(warmup_steps=2),
        HalvedNorm(4),
    ]


def small_values():
    return [
        gradclip.Action(skip=True),
        gradclip.Needs(tensor_norms=True),
        gradclip.Sharding(whole=True),
    ]


def take_step(model, clipper, size):
    model.zero_grad()
    model(size)["loss"].backward()
    return clipper.step(sgd(model), fields={"size": str(size)})


def reports():
    model = Net()
    clipper = gradclip.Clipper(model, "norm(1)", groups=GROUPS, per_parameter=True, layers=1)
    return [take_step(model, clipper, size) for size in (3, math.nan)]


def describe(batch):
    return {"size": batch}


def traced_run():
    """The model holds the hooks of tracing."""
    model = Net()
    clipper = gradclip.Clipper(model, RULE, layers="auto", trace=describe, name="traced")
    for size in (1, 1.25, 1.5):
        take_step(model, clipper, size)
    return model, clipper


def subset_run():
    """The Clipper's state is about the parameters of its latest call."""
    model = Net()
    clipper = gradclip.Clipper(model, "adagc(warmup_steps=2)", strict=False)
    for size in (1, 1.25, 1.5):
        model.zero_grad()
        model(size)["loss"].backward()
        clipper.prepare(sgd(model.body), parameters=list(model.body.parameters())).step()
    return model, clipper


def lightning_callback():
    from gradclip.integrations.lightning import GradClip

    return GradClip("skipabove(50) + norm(auto)", layers=1)


def transformers_callback():
    from gradclip.integrations.transformers import GradClipCallback

    return GradClipCallback(gradclip.Norm(0.5), per_parameter=True)
