"""Picks the adapter for an object, without importing any framework."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from gradclip import Attachment, Handle

Install = Callable[[Attachment, Any], object]

_HERE = "gradclip.integrations"
# A class's package and name, and the function that attaches to it and to its subclasses.
_ADAPTERS: dict[tuple[str, str], Install | str] = {
    ("accelerate", "Accelerator"): f"{_HERE}._accelerate.hooks:install",
    ("builtins", "list"): f"{_HERE}._optimizer:install_list",
    ("builtins", "tuple"): f"{_HERE}._optimizer:install_list",
    ("deepspeed", "DeepSpeedEngine"): f"{_HERE}._deepspeed.engine:install",
    ("fairscale", "OSS"): f"{_HERE}._fairscale:install",
    ("lightning", "Fabric"): f"{_HERE}._lightning.fabric:install",
    ("lightning", "Trainer"): f"{_HERE}.lightning:install",
    ("lightning_fabric", "Fabric"): f"{_HERE}._lightning.fabric:install",
    ("megatron", "MegatronOptimizer"): f"{_HERE}._megatron.optimizer:install",
    ("pytorch_lightning", "Trainer"): f"{_HERE}.pytorch_lightning:install",
    ("torch", "Optimizer"): f"{_HERE}._optimizer:install",
    ("torchrec", "GradientClippingOptimizer"): f"{_HERE}._torchrec:install",
    ("torchtitan", "Trainer"): f"{_HERE}._torchtitan:install",
    ("torchtitan", "TrainingEngine"): f"{_HERE}._torchtitan:install",
    ("transformers", "Trainer"): f"{_HERE}._transformers:install",
}


def register_adapter(package: str, class_name: str, install: Install | str) -> None:
    """Teaches `attach` a class and its subclasses. The adapter of the nearest base class wins.

    Args:
        package: The top-level package that defines the class. It is not imported.
        class_name: The class's name. Registering it again replaces its adapter.
        install: ``install(attachment, obj)`` hooks the object through the `Attachment`. Give it as
            ``"module:function"`` to have it imported on first use.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: `package` has a dot in it.
    """
    if not (isinstance(package, str) and isinstance(class_name, str)):
        raise TypeError("register_adapter takes the names of a package and a class, as text")
    if "." in package:
        raise ValueError(f"give the top-level package, {package.partition('.')[0]!r}")
    if not (callable(install) or (isinstance(install, str) and ":" in install)):
        raise TypeError(f"install must be a function or 'module:function', but it is {install!r}")
    _ADAPTERS[package, class_name] = install


def adapter_for(obj: Any) -> Install:
    kinds = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(obj).__mro__)
    install = next((_ADAPTERS[kind] for kind in kinds if kind in _ADAPTERS), None)
    if install is None:
        raise TypeError(
            f"gradclip cannot attach to a {type(obj).__name__}; it takes a Trainer, Fabric, "
            "Accelerator, DeepSpeed engine or optimizer. gradclip.register_adapter adds others"
        )
    return resolve_name(install) if isinstance(install, str) else install


def attach(
    obj: Any,
    *,
    rule: Any = None,
    norm_type: float | str | None = None,
    eps: float | None = None,
    model: Any = None,
    check_version: bool = True,
    replace_clip: bool = False,
    **options: Any,
) -> Handle:
    """Makes a framework clip through gradclip, with the limit and algorithm already set there.

    It changes this one object and those it owns. Attaching again replaces the attachment.

    Args:
        obj: A Lightning, Transformers or torchtitan Trainer (before fitting), Fabric, an
            Accelerator, a DeepSpeed engine, an optimizer (any of torch's, Megatron's, TorchRec's
            or FairScale's OSS), or a list of optimizers that share one norm.
        rule: Whatever `Clipper` takes. It replaces the framework's limit, unless it only skips.
            In a rule given as text,
            ``auto`` stands for the framework's limit, as in ``"zclip(max_norm=auto)"``.
        norm_type: The order of the norm for the framework's limit.
        eps: Added to the norm before dividing.
        model: For parameter names and FSDP1's layout, where `obj` does not know the model.
        check_version: False tries a version of the framework that would be refused.
        replace_clip: True drops a clip that a subclass or a patch has put in place of the
            framework's. Otherwise that is refused.
        **options: Keywords of `Clipper`.

    Raises:
        TypeError: There is no adapter for `obj`, or a keyword is unknown.
        ValueError: A setting is wrong.
        RuntimeError: This mode or version of the framework cannot be served, or its clip has been
            replaced.
    """
    install = adapter_for(obj)
    attachment = Attachment(
        rule,
        norm_type,
        eps,
        model,
        check_version=check_version,
        replace_clip=replace_clip,
        **options,
    )
    attachment.target = obj
    try:
        install(attachment, obj)
    except Exception:
        attachment.detach()
        raise
    return attachment
