"""The parts of Lightning's objects that the adapter uses."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor, nn
from torch.optim import Optimizer


class Module(Protocol):
    automatic_optimization: bool


class Precision(Protocol):
    """A precision plugin. Only some have a `scaler`."""

    def optimizer_step(self, optimizer: Optimizer, **kwargs: object) -> object: ...

    def _after_closure(self, model: Module, optimizer: Optimizer) -> None: ...


class Strategy(Protocol):
    model: nn.Module
    precision: Precision


class Fabric(Protocol):
    strategy: Strategy


class LoggerConnector(Protocol):
    should_update_logs: bool
    log_metrics: Callable[[dict[str, Tensor]], None]


class TrainerState(Protocol):
    fn: str | None


class Trainer(Protocol):
    _logger_connector: LoggerConnector
    callback_metrics: dict[str, Tensor]
    callbacks: list[Any]
    current_epoch: int
    fit_loop: Any
    global_step: int
    gradient_clip_algorithm: str | None
    gradient_clip_val: float | None
    is_last_batch: bool
    lightning_module: Module
    logged_metrics: dict[str, Tensor]
    optimizers: list[Optimizer]
    precision_plugin: Precision
    state: TrainerState
    strategy: Strategy
