"""Hands this rank's gradients to the engine, in a form that its executors take."""

import functools
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.partial import announce_partials, partial_terms, spread_sums, sum_partials
from gradclip._backend.portable.checks import check_subclasses_apart
from gradclip._layout.plan import Plan
from gradclip._native import Use
from gradclip._torch.fsdp import fsdp1_error
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import local_tensor

KERNEL_ORDERS = frozenset((1.0, 2.0, torch.inf, -torch.inf))

_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def hold_gradients(
    found: ParamsAndGrads,
    plan: Plan,
    orders: frozenset[float],
    *,
    writable: bool,
    error: Exception | None = None,
) -> "Gradients":
    """Checks this rank's gradients, and returns them in the form that the engine takes.

    It never raises for a bad gradient: this rank must still join the collectives that the other
    ranks are about to enter, so the engine raises afterwards. It writes nothing, and communicates
    only to sum Partial gradients.

    Args:
        orders: The orders of the norms that will be taken.
        writable: Whether the gradients will be written too.
        error: A reason to refuse the gradients that the caller has found.
    """
    # On a new thread this sizes the OpenMP team, which the kernels share with torch.
    torch.get_num_threads()
    gradients = Gradients(found, plan, orders)
    gradients._fill(found, plan, orders, writable, error)
    return gradients


class Gradients:
    """One call's gradients on this rank. `hold_gradients` makes it."""

    __slots__ = ("_coalesced", "_gaps", "_grads", "native")

    def __init__(self, found: ParamsAndGrads, plan: Plan, orders: frozenset[float]) -> None:
        self._grads = found.tensors.grads
        self._coalesced: list[tuple[Tensor, Tensor]] = []
        self._gaps: list[int] = []
        self.native = _native.LocalTensors(plan.native, orders <= KERNEL_ORDERS, bool(plan.by_rows))

    def _fill(
        self,
        found: ParamsAndGrads,
        plan: Plan,
        orders: frozenset[float],
        writable: bool,
        error: Exception | None,
    ) -> None:
        tensors = found.tensors
        error = error or found.error or (ValueError(plan.error) if plan.error else None)
        if found.handles:
            error = error or fsdp1_error(found.handles)
        local = in_plan_order(tensors.locals, plan, cut=error is None)
        parameters = in_plan_order(tensors.parameters, plan, cut=False)
        terms = partial_terms(local, parameters, plan.partial) if plan.partial else {}
        separate = bool(terms) or min(orders, default=0) < 0
        use = (Use.WRITE if separate else Use.READ_AND_WRITE) if writable else Use.READ
        try:
            if error is None:
                local = self._hold(local, use if writable or not separate else None, plan)
            if error is None and plan.by_rows:
                self.native.hold(_weights(tensors.parameters, plan), Use.WEIGHTS, False)
        except (TypeError, RuntimeError) as unfit:
            error = unfit
        if terms:
            if orders:  # Without a norm, a rank that has no terms joins nothing.
                announce_partials(terms, plan)
            sums, refused = sum_partials(terms, plan.partial, parameters, error is not None)
            if refused and error is None:
                error = RuntimeError(
                    "another rank refused its gradients or arguments, so none were clipped; see "
                    "that rank's error"
                )
            absent = [i for i in terms if local[i] is None]
            local = [sums.get(i, tensor) for i, tensor in enumerate(local)]
            self.native.before_clamp(
                functools.partial(spread_sums, terms, sums, plan.partial, absent)
            )
        if error is not None:
            self.native.refuse(error)
        elif separate:
            self._hold_values(local, min(orders, default=0) < 0)

    def _hold(self, local: list[Any], use: Use | None, plan: Plan) -> list[Any]:
        """Returns the tensors with sparse ones replaced by their values."""
        if use is not None and self.native.hold(local, use, True):
            return local
        local = [self._dense(i, tensor, plan) for i, tensor in enumerate(local)]
        if use is not None:
            self.native.hold(local, use, False)
        if use in (Use.WRITE, Use.READ_AND_WRITE):
            check_subclasses_apart(local)
        return local

    def _hold_values(self, local: list[Any], with_gaps: bool) -> None:
        """At a negative order, the zeros that a sparse gradient leaves out decide the norm."""
        for i in self._gaps if with_gaps else ():
            local[i] = torch.cat([local[i].flatten(), local[i].new_zeros(1)])
        try:
            self.native.hold(local, Use.READ, False)
        except (TypeError, RuntimeError) as unfit:
            self.native.refuse(unfit)

    def _dense(self, index: int, tensor: Any, plan: Plan) -> Any:
        if tensor is None:
            return None
        if tensor.is_sparse:
            # Entries of one index add up before they are squared or clamped.
            whole = tensor.detach().coalesce()
            if not tensor.is_coalesced():
                self._coalesced.append((tensor, whole))
            values = whole._values()
            if plan.by_rows and tensor.dim() >= 2 and values.numel():
                rows = whole.indices()[0].tolist()
                self.native.note_sparse_rows(index, rows, values.numel() // len(rows))
        elif tensor.layout in _COMPRESSED:
            values = tensor.detach().values()
        elif tensor.layout is torch.strided and tensor._is_zerotensor():
            # Immutable, and no clip would change it.
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        else:
            return tensor
        if values.numel() < tensor.numel():
            self._gaps.append(index)
        return values

    def written(self) -> None:
        """Ends a write: sparse tensors take their new values, and autograd learns of it."""
        for tensor, whole in self._coalesced:
            with torch.no_grad():
                tensor.copy_(whole)
        torch.autograd.graph.increment_version([grad for grad in self._grads if grad is not None])


def in_plan_order(values: list[Any], plan: Plan, cut: bool) -> list[Any]:
    """From a value for each parameter found, to one for each of the plan's."""
    if plan.owners is not None:
        values = [values[owner] for owner in plan.owners]
    if cut and plan.cuts:
        values = values.copy()
        for i, stretch in plan.cuts.items():
            if values[i] is not None:
                values[i] = values[i].detach()[stretch]
    return values


def _weights(parameters: list[Any], plan: Plan) -> list[Any]:
    values = in_plan_order(parameters, plan, cut=True)
    weights: list[Any] = [None] * len(values)
    for i in plan.by_rows:
        weights[i] = local_tensor(values[i])
    return weights
