"""Lightning Fabric: `clip_gradients` clips, and each optimizer's step heeds the skip."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.loss_scale import parameters_of
from gradclip.integrations._deepspeed import EngineHooks
from gradclip.integrations._handle import KEY, Attachment
from gradclip.integrations._lightning_trainer import check_plugin


class _Hooks:
    def __init__(self, attachment: Attachment, fabric: Any) -> None:
        self._attachment = attachment
        self._fabric = fabric
        self._modules: list[Any] = []  # Those that were set up or clipped since attaching.
        self._optimizers: list[Any] = []  # In the order of their first use, which is their key.
        self._engine: EngineHooks | None = None

    def setup(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        self._note(result[0] if isinstance(result, tuple) else result)
        return result

    def _note(self, module: Any) -> None:
        inner = getattr(module, "_forward_module", module)
        if not any(inner in known.modules() for known in self._modules):
            self._modules.append(inner)
        if (
            hasattr(inner, "zero_optimization")
            and inner.optimizer
            and not self._attachment.holds(inner)
        ):
            self._engine = EngineHooks(self._attachment, inner)

    def _clipper(self, optimizer: Any, *settings: Any) -> Clipper:
        if optimizer not in self._optimizers:
            self._optimizers.append(optimizer)
        parameters = parameters_of([optimizer])
        source = self._attachment.source(self._modules or parameters, only=parameters)
        return self._attachment.clipper(str(self._optimizers.index(optimizer)), source, *settings)

    @property
    def _scaler(self) -> Any:
        return getattr(self._fabric.strategy.precision, "scaler", None)

    def clip_gradients(
        self,
        _: Any,
        module: Any,
        optimizer: Any,
        clip_val: float | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        error_if_nonfinite: bool = False,
    ) -> Tensor | None:
        if (clip_val is None) == (max_norm is None):
            raise ValueError("pass either clip_val or max_norm")
        settings = (
            (max_norm, "norm", norm_type) if clip_val is None else (clip_val, "value", norm_type)
        )
        self._note(module)
        if self._engine is not None:
            self._engine.ask(*settings)  # It clips inside its step.
            return None
        optimizer = optimizer.optimizer if hasattr(optimizer, "_strategy") else optimizer
        clipper = self._clipper(optimizer, *settings)
        always = self._attachment.options.get("error_if_nonfinite", False)
        clipper._error_if_nonfinite = error_if_nonfinite or always
        report = self._attachment.report = clipper.clip(optimizer, scaler=self._scaler)
        return report.norm if clip_val is None else None

    def optimizer_step(self, original: Any, optimizer: Any, closure: Any = None) -> Any:
        if getattr(self._fabric.strategy, "_deepspeed_engine", None) is not None:
            self._note(self._fabric.strategy._deepspeed_engine)
            return original(optimizer)
        report = self._clipper(optimizer).step(optimizer, scaler=self._scaler, closure=closure)
        self._attachment.report = report
        return report.loss

    def save(
        self, original: Any, path: Any, state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        extra = {KEY: self._attachment.state_dict()} if _has_optimizer(state) else {}
        original(path, {**state, **extra}, *args, **kwargs)

    def load(self, original: Any, path: Any, state: Any = None, *args: Any, **kwargs: Any) -> Any:
        rest = original(path, state, *args, **kwargs)
        if _has_optimizer(state):
            self._attachment.resume(rest.pop(KEY, None))
        return rest


def _has_optimizer(state: Any) -> bool:
    """A checkpoint of weights alone neither carries nor restores the rule's state."""
    values = state.values() if isinstance(state, Mapping) else ()
    return any(isinstance(value, Optimizer) or hasattr(value, "param_groups") for value in values)


def install(attachment: Attachment, fabric: Any) -> None:
    check_plugin(fabric.strategy.precision)
    hooks = _Hooks(attachment, fabric)
    for name in ("setup", "setup_module"):
        attachment.wrap(fabric, name, hooks.setup)
    for name in ("clip_gradients", "save", "load"):
        attachment.wrap(fabric, name, getattr(hooks, name))
    attachment.wrap(fabric.strategy, "optimizer_step", hooks.optimizer_step)
