"""Picks the adapter for an object, and runs it. It imports no framework."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

from gradclip import Attachment, Handle

Install = Callable[[Attachment, Any], object]

_HERE = "gradclip.integrations"
# For a class's package and name: the function that attaches to that class and its subclasses.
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

    Example:
        >>> class Loop:
        ...     def __init__(self, model):
        ...         self.model, self.optimizer = model, torch.optim.SGD(model.parameters())
        ...     def update(self):
        ...         self.optimizer.step()
        >>> def install(attachment, loop):
        ...     def update(original):
        ...         attachment.step("main", loop.model, loop.optimizer, limit=1.0)
        ...     attachment.wrap(loop, "update", update)
        >>> gradclip.register_adapter(Loop.__module__.partition(".")[0], "Loop", install)
        >>> loop = Loop(torch.nn.Linear(3, 1))
        >>> handle = gradclip.attach(loop)
        >>> loop.model(torch.ones(3)).backward()
        >>> loop.update()
        >>> handle.report.clipped
        True
    """
    if not (isinstance(package, str) and isinstance(class_name, str)):
        raise TypeError("register_adapter takes the names of a package and a class, as text.")
    if "." in package:
        raise ValueError(f"Give the top-level package, {package.partition('.')[0]!r}.")
    if not (callable(install) or (isinstance(install, str) and ":" in install)):
        raise TypeError(f"install must be a function or 'module:function', but it is {install!r}.")
    _ADAPTERS[package, class_name] = install


def adapter_for(obj: object) -> Install:
    """Returns the adapter of the object's nearest class that has one."""
    for kind in type(obj).__mro__:
        install = _ADAPTERS.get((kind.__module__.partition(".")[0], kind.__name__))
        if isinstance(install, str):
            imported: Install = resolve_name(install)
            return imported
        if install is not None:
            return install
    raise TypeError(
        f"gradclip cannot attach to a {type(obj).__name__}. It takes a Trainer, a Fabric, an "
        "Accelerator, a DeepSpeed engine or an optimizer. gradclip.register_adapter adds others."
    )


def attach(
    obj: object,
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

    A step with a NaN or an infinity is skipped on all ranks. Only this object and the objects that
    it owns are changed. Attaching again replaces the earlier attachment.

    Args:
        obj: A Lightning, Transformers or torchtitan Trainer before it trains, a Fabric, an
            Accelerator, a DeepSpeed engine, an optimizer, or a list of optimizers that share one
            norm. The optimizer may also be Megatron's, TorchRec's or FairScale's OSS.
        rule: Any rule that `Clipper` takes. It replaces the framework's limit, unless it only
            skips. In a rule's text, ``auto`` stands for the framework's limit, as in
            ``"zclip(max_norm=auto)"``.
        norm_type: The order of the norm for the framework's limit.
        eps: What is added to the norm before the framework's limit is divided by it.
        model: The model, for parameter names and FSDP1's layout, where `obj` does not know it.
        check_version: With False, a version of the framework that would be refused is tried.
        replace_clip: With True, a clip that a subclass or a patch has put in the place of the
            framework's clip is dropped, and not refused.
        **options: Keywords of `Clipper`, such as `log`, `layers` and `trace`.

    Returns:
        The handle, which has the latest `report`, and which can `detach`.

    Raises:
        TypeError: There is no adapter for `obj`, or a keyword is unknown.
        ValueError: A setting is wrong.
        RuntimeError: This mode or version of the framework cannot be served, or its clip has been
            replaced.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizer = torch.optim.AdamW(model.parameters())
        >>> handle = gradclip.attach(optimizer, rule=gradclip.Norm(1.0))
        >>> model(torch.ones(3)).backward()
        >>> optimizer.step()
        >>> handle.report.grad_norm, handle.report.clipped
        (2.0, True)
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
