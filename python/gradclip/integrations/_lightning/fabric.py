"""Lightning Fabric: `clip_gradients` clips, and each optimizer's step heeds the skip."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gradclip import Attachment
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._deepspeed.engine import EngineHooks
from gradclip.integrations._lightning.steps import PACKAGES, Steps, check_plugin, is_lightnings

KEY = Attachment.STATE_KEY


class _Hooks(Steps):
    def __init__(self, attachment: Attachment, fabric: Any) -> None:
        super().__init__(attachment, fabric.strategy.precision)
        self._strategy = fabric.strategy
        self._modules: list[Any] = []  # Those that were set up or clipped since attaching.
        self._keys: dict[Any, str] = {}  # Optimizers are numbered in the order of their first use.
        self._engines: dict[Any, EngineHooks] = {}

    def setup(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        for each in result if isinstance(result, tuple) else (result,):
            if isinstance(each, nn.Module):
                self._note(each)
            elif hasattr(each, "_strategy") and not self._engines:
                self.watch(each.optimizer)
        return result

    def _note(self, module: Any) -> EngineHooks | None:
        """Gives the module's hooks, if it is a DeepSpeed engine that trains."""
        inner = getattr(module, "_forward_module", module)
        if hasattr(inner, "zero_optimization") and inner.optimizer and inner not in self._engines:
            key = str(len(self._engines))
            name = f"optimizer_{key}"
            self._engines[inner] = EngineHooks(self.attachment, inner, key, name, self.loss)
        if not any(inner in known.modules() for known in self._modules):
            self._modules.append(inner)
        return self._engines.get(inner)

    def locate(self, optimizer: Any) -> tuple[str, str | None, Any]:
        if optimizer not in self._keys:
            numbers = map(str, range(len(self._keys) + 1))
            self._keys[optimizer] = next(n for n in numbers if n not in self._keys.values())
            self.watch(optimizer)
        key = self._keys[optimizer]
        return key, f"optimizer_{key}", self._modules or parameters_of([optimizer])

    def backward(self, original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> None:
        self.before_backward(tensor)
        original(tensor, *args, **kwargs)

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
        limit, algorithm = (max_norm, "norm") if clip_val is None else (clip_val, "value")
        if (engine := self._note(module)) is not None:
            engine.ask(limit, algorithm, norm_type)  # It clips inside its step.
            return None
        self.xla.forget(_raw(optimizer))
        self.xla.average(_raw(optimizer))
        report = self.clip(
            _raw(optimizer),
            limit=limit,
            algorithm=algorithm,
            norm_type=norm_type,
            error_if_nonfinite=error_if_nonfinite or None,
        )
        return report.norm if clip_val is None else None

    def optimizer_step(self, original: Any, optimizer: Any, **kwargs: Any) -> Any:
        if (latest := getattr(self._strategy, "_deepspeed_engine", None)) is None:
            return self._step_without_deepspeed(optimizer, **kwargs)
        self._note(latest)
        output = original(optimizer, **kwargs)
        for hooks in self._engines.values():
            if hooks.take_report() is not None:
                hooks.ask(None)  # A call to clip_gradients holds for one step.
        return output

    def _step_without_deepspeed(self, optimizer: Any, closure: Any = None, **kwargs: Any) -> Any:
        def evaluate() -> Any:
            loss = closure()
            self.xla.average(optimizer)
            return loss

        self.loss.close()
        if closure is None:
            self.xla.average(optimizer)
        output = self.step(optimizer, optimizer.step, closure and evaluate, **kwargs)
        self.xla.end_step()
        return output

    def save(
        self, original: Any, path: Any, state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        if optimizers := _optimizers(state):
            keys = {name: self._keys[o] for name, o in optimizers.items() if o in self._keys}
            state = {**state, KEY: {**self.attachment.state_dict(), "optimizers": keys}}
        original(path, state, *args, **kwargs)

    def load(self, original: Any, path: Any, state: Any = None, *args: Any, **kwargs: Any) -> Any:
        rest = original(path, state, *args, **kwargs)
        if optimizers := _optimizers(state):
            saved = rest.pop(KEY, None)
            self.attachment.resume(saved)
            # After resuming, the optimizers may come into use in another order.
            keys = (saved or {}).get("optimizers", {})
            known = {o: keys[name] for name, o in optimizers.items() if name in keys}
            others = {o: key for o, key in self._keys.items() if key not in known.values()}
            self._keys = {**others, **known}
            for optimizer in known:
                self.watch(optimizer)
        return rest


def _raw(optimizer: Any) -> Any:
    return optimizer.optimizer if hasattr(optimizer, "_strategy") else optimizer


def _optimizers(state: Any) -> dict[str, Any]:
    """A checkpoint without any neither carries nor restores the rule's state."""
    items = state.items() if isinstance(state, Mapping) else ()
    return {name: _raw(value) for name, value in items if hasattr(value, "param_groups")}


def install(attachment: Attachment, fabric: Any) -> None:
    check_plugin(fabric.strategy.precision)
    if is_lightnings(fabric.strategy, "XLAFSDPStrategy"):
        raise RuntimeError(
            "gradclip cannot clip under XLAFSDPStrategy, whose shards belong to no process group. "
            "Shard with XLA's SPMD instead"
        )
    attachment.require_stock_clip(PACKAGES, fabric, "clip_gradients")
    attachment.require_stock_clip(PACKAGES, fabric.strategy.precision, "optimizer_step")
    clips = ("clip_gradients_norm", "clip_gradients_value")
    attachment.require_stock_clip(PACKAGES, fabric.strategy, *clips)
    hooks = _Hooks(attachment, fabric)
    for name in ("setup", "setup_module", "setup_optimizers"):
        attachment.wrap(fabric, name, hooks.setup)
    for name in ("backward", "clip_gradients", "save", "load"):
        attachment.wrap(fabric, name, getattr(hooks, name))
    attachment.wrap(fabric.strategy, "optimizer_step", hooks.optimizer_step)
