"""The adapter for Fabric. `clip_gradients` clips, and each optimizer's step heeds the skip."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from gradclip import Attachment
from gradclip._torch.batch_norm import remember_statistics
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._deepspeed.engine import EngineHooks
from gradclip.integrations._driver import ClipArguments, Closure, StepMethod
from gradclip.integrations._lightning.plugin import (
    PACKAGES,
    Identity,
    PluginHooks,
    check_plugin,
    is_lightnings,
)
from gradclip.integrations._lightning.protocols import Fabric


def install(attachment: Attachment, fabric: Fabric) -> None:
    """Attaches to a Fabric, and to the optimizers that it sets up or steps."""
    strategy = fabric.strategy
    check_plugin(strategy.precision)
    if is_lightnings(strategy, "XLAFSDPStrategy"):
        raise RuntimeError(
            "gradclip cannot clip under XLAFSDPStrategy, whose shards belong to no process group. "
            "Shard with XLA's SPMD instead."
        )
    attachment.require_stock_clip(PACKAGES, fabric, "clip_gradients")
    attachment.require_stock_clip(PACKAGES, strategy.precision, "optimizer_step")
    attachment.require_stock_clip(PACKAGES, strategy, "clip_gradients_norm", "clip_gradients_value")
    _FabricHooks(attachment, fabric)


class _FabricHooks(PluginHooks):
    def __init__(self, attachment: Attachment, fabric: Fabric) -> None:
        super().__init__(attachment, fabric.strategy.precision)
        self._strategy = fabric.strategy
        self._modules: list[nn.Module] = []  # Those that were set up or clipped since attaching.
        self._keys: dict[Optimizer, str] = {}  # Optimizers are numbered in the order of first use.
        self._engines: dict[nn.Module, EngineHooks] = {}

        for name in ("setup", "setup_module", "setup_optimizers"):
            attachment.wrap(fabric, name, self._setup)
        attachment.wrap(fabric, "backward", self._backward)
        attachment.wrap(fabric, "clip_gradients", self._clip_gradients)
        attachment.wrap(fabric, "save", self._save)
        attachment.wrap(fabric, "load", self._load)
        attachment.wrap(fabric.strategy, "optimizer_step", self._optimizer_step)

    # Setting up.

    def _setup(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        result = original(*args, **kwargs)
        wrappers = result if isinstance(result, tuple) else (result,)
        for wrapper in wrappers:
            if isinstance(wrapper, nn.Module):
                self._add_module(wrapper)
            elif _is_fabric_optimizer(wrapper) and not self._engines:
                self._watch(_unwrapped(wrapper))
        return result

    def _add_module(self, module: nn.Module) -> EngineHooks | None:
        """Remembers a module. Returns its hooks, if it is a DeepSpeed engine that trains."""
        inner = getattr(module, "_forward_module", module)
        if hasattr(inner, "zero_optimization") and inner.optimizer and inner not in self._engines:
            key = str(len(self._engines))
            name = f"optimizer_{key}"
            self._engines[inner] = EngineHooks(self._attachment, inner, key, name, self._loss)
        if not any(inner in known.modules() for known in self._modules):
            self._modules.append(inner)
            remember_statistics([inner])
        return self._engines.get(inner)

    def _identify(self, optimizer: Optimizer) -> Identity:
        if optimizer not in self._keys:
            number = 0
            while str(number) in self._keys.values():
                number += 1
            self._keys[optimizer] = str(number)
            self._watch(optimizer)
        key = self._keys[optimizer]
        return Identity(key, f"optimizer_{key}", self._modules or parameters_of([optimizer]))

    # Clipping and stepping.

    def _backward(
        self, original: Callable[..., None], tensor: Tensor, *args: object, **kwargs: object
    ) -> None:
        self._before_backward(tensor)
        original(tensor, *args, **kwargs)

    def _clip_gradients(
        self,
        _: object,
        module: nn.Module,
        optimizer: Optimizer,
        clip_val: float | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        error_if_nonfinite: bool = False,
    ) -> Tensor | None:
        if (clip_val is None) == (max_norm is None):
            raise ValueError("Pass either clip_val or max_norm.")
        if clip_val is None:
            limit, algorithm = max_norm, "norm"
        else:
            limit, algorithm = clip_val, "value"
        engine = self._add_module(module)
        if engine is not None:
            engine.ask(limit, algorithm, norm_type)  # The engine clips inside its step.
            return None

        optimizer = _unwrapped(optimizer)
        if self._xla is not None:
            self._xla.forget(optimizer)
        settings = ClipArguments(limit=limit, algorithm=algorithm, norm_type=norm_type)
        if error_if_nonfinite:
            settings["error_if_nonfinite"] = True
        report = self._clip(optimizer, settings)
        return report.norm if algorithm == "norm" else None

    def _optimizer_step(self, original: StepMethod, optimizer: Optimizer, **kwargs: Any) -> object:
        latest_engine = getattr(self._strategy, "_deepspeed_engine", None)
        if latest_engine is None:
            return self._step_without_deepspeed(optimizer, **kwargs)
        self._add_module(latest_engine)
        output = original(optimizer, **kwargs)
        for engine in self._engines.values():
            if engine.take_report() is not None:
                engine.ask(None)  # A call to `clip_gradients` holds for one step.
        return output

    def _step_without_deepspeed(
        self, optimizer: Optimizer, closure: Closure | None = None, **kwargs: object
    ) -> object:
        self._loss.close()
        if self._xla is not None:
            closure = self._xla.average_before_step(optimizer, closure)
        result = self._step(optimizer, optimizer.step, closure, **kwargs)
        if self._xla is not None:
            self._xla.end_step()
        return result.output

    # Checkpoints. One without an optimizer neither carries nor restores the rule's state.

    def _save(
        self,
        original: Callable[..., None],
        path: object,
        state: Mapping[str, object],
        *args: object,
        **kwargs: object,
    ) -> None:
        optimizers = _optimizers_in(state)
        if optimizers:
            keys = {}
            for name, optimizer in optimizers.items():
                if optimizer in self._keys:
                    keys[name] = self._keys[optimizer]
            own_state = {**self._attachment.state_dict(), "optimizers": keys}
            state = {**state, Attachment.STATE_KEY: own_state}
        original(path, state, *args, **kwargs)

    def _load(
        self,
        original: Callable[..., dict[str, Any]],
        path: object,
        state: object = None,
        *args: object,
        **kwargs: object,
    ) -> dict[str, Any]:
        rest = original(path, state, *args, **kwargs)
        optimizers = _optimizers_in(state)
        if optimizers:
            own_state = rest.pop(Attachment.STATE_KEY, None)
            self._attachment.resume(own_state)
            if own_state:
                self._restore_keys(optimizers, own_state.get("optimizers", {}))
        return rest

    def _restore_keys(self, optimizers: dict[str, Optimizer], keys: Mapping[str, str]) -> None:
        """Gives the optimizers their saved keys, since they may come into use in another order."""
        restored = {each: keys[name] for name, each in optimizers.items() if name in keys}
        others = {each: key for each, key in self._keys.items() if key not in restored.values()}
        self._keys = {**others, **restored}
        for optimizer in restored:
            self._watch(optimizer)


def _is_fabric_optimizer(obj: object) -> bool:
    return hasattr(obj, "_strategy")


def _unwrapped(optimizer: Any) -> Optimizer:
    """Returns the raw optimizer, whether or not Fabric has wrapped it."""
    raw: Optimizer = optimizer.optimizer if _is_fabric_optimizer(optimizer) else optimizer
    return raw


def _optimizers_in(state: object) -> dict[str, Optimizer]:
    if not isinstance(state, Mapping):
        return {}
    return {name: _unwrapped(each) for name, each in state.items() if hasattr(each, "param_groups")}
