"""Picks the adapter for an object, without importing any framework."""

from importlib import import_module
from typing import Any

from gradclip._rules import Rules
from gradclip.integrations._handle import Attachment, Handle

# A class's package and name, and the module whose `install` serves it and its subclasses.
_ADAPTERS = {
    ("accelerate", "Accelerator"): "_accelerate",
    ("deepspeed", "DeepSpeedEngine"): "_deepspeed",
    ("fairscale", "OSS"): "_fairscale",
    ("lightning", "Fabric"): "_fabric",
    ("lightning", "Trainer"): "lightning",
    ("lightning_fabric", "Fabric"): "_fabric",
    ("pytorch_lightning", "Trainer"): "pytorch_lightning",
    ("torch", "Optimizer"): "_optimizer",
    ("torchrec", "GradientClippingOptimizer"): "_torchrec",
    ("transformers", "Trainer"): "_transformers",
}


def attach(
    obj: Any,
    *,
    rule: Rules = None,
    norm_type: float | str | None = None,
    eps: float | None = None,
    model: Any = None,
    **options: Any,
) -> Handle:
    """Makes a framework clip through gradclip, with the limit and algorithm already set there.

    It changes this one object and those it owns. Attaching again replaces the attachment.

    Args:
        obj: A Lightning or Transformers Trainer (before fitting), Fabric, an Accelerator, a
            DeepSpeed engine, or an optimizer: TorchRec's, FairScale's OSS, or any of torch's.
        rule: Replaces the framework's limit.
        norm_type: The order of the norm for the framework's limit.
        eps: Added to the norm before dividing.
        model: For parameter names and FSDP1's layout, where `obj` does not know the model.
        **options: Keywords of `Clipper`.
    """
    kinds = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(obj).__mro__)
    adapter = next((_ADAPTERS[kind] for kind in kinds if kind in _ADAPTERS), None)
    if adapter is None:
        raise TypeError(
            f"gradclip cannot attach to a {type(obj).__name__}; it takes a Trainer, Fabric, "
            "Accelerator, DeepSpeed engine or optimizer"
        )
    attachment = Attachment(rule, norm_type, eps, model, **options)
    try:
        import_module(f"gradclip.integrations.{adapter}").install(attachment, obj)
    except Exception:
        attachment.detach()
        raise
    return attachment
