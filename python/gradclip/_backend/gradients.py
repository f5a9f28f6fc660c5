"""Checks this rank's gradients, and hands them to the engine in a form that its executors take."""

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

_COMPRESSED_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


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
    error = error or found.error
    if error is None and plan.error:
        error = ValueError(plan.error)
    if error is None and found.handles:
        error = fsdp1_error(found.handles)

    gradients = Gradients(found, plan, orders)
    local = in_plan_order(found.locals, plan, cut=error is None)
    terms = {}
    if plan.partial:
        terms = partial_terms(local, in_plan_order(found.parameters, plan, cut=False), plan.partial)
    # Usually the engine reads the same tensors that it writes. But it reads the sums of Partial
    # gradients, and at a negative order it must also read the zeros that sparse ones leave out.
    reads_zeros = min(orders, default=0) < 0
    reads_other_tensors = bool(terms) or reads_zeros
    use: Use | None
    if reads_other_tensors:
        use = Use.WRITE if writable else None
    else:
        use = Use.READ_AND_WRITE if writable else Use.READ

    if error is None:
        try:
            local = gradients._hold(local, use)
            if plan.by_rows:
                gradients.native.hold(_weights(found, plan), Use.WEIGHTS, only_usual=False)
        except (TypeError, RuntimeError) as unfit:
            error = unfit
    if terms:
        if orders:  # Without a norm, a rank that has no terms joins no collective at all.
            announce_partials(terms, plan)
        local, error = gradients._sum_terms(found, local, terms, error)
    if error is not None:
        gradients.native.refuse(error)
    elif reads_other_tensors:
        gradients._hold_for_reading(local, with_zeros=reads_zeros)
    return gradients


class Gradients:
    """One call's gradients on this rank. `hold_gradients` makes it.

    Attributes:
        native: The executors that the engine runs, and any error that it is to raise.
    """

    __slots__ = ("_coalesced", "_grads", "_plan", "_with_implicit_zeros", "native")

    def __init__(self, found: ParamsAndGrads, plan: Plan, orders: frozenset[float]) -> None:
        self._grads = found.grads
        self._plan = plan
        # Each uncoalesced sparse gradient, with the coalesced copy that the engine works on.
        self._coalesced: list[tuple[Tensor, Tensor]] = []
        self._with_implicit_zeros: list[int] = []
        self.native = _native.LocalTensors(plan.native, orders <= KERNEL_ORDERS, bool(plan.by_rows))

    def written(self) -> None:
        """Finishes a write: sparse gradients take their new values, and autograd is told."""
        for tensor, coalesced in self._coalesced:
            with torch.no_grad():
                tensor.copy_(coalesced)
        torch.autograd.graph.increment_version([grad for grad in self._grads if grad is not None])

    def _hold(self, local: list[Tensor | None], use: Use | None) -> list[Tensor | None]:
        """Gives the tensors to the engine. Returns them, with sparse ones replaced by values."""
        if use is not None and self.native.hold(local, use, only_usual=True):
            return local
        local = [self._dense_values(index, tensor) for index, tensor in enumerate(local)]
        if use is not None:
            self.native.hold(local, use, only_usual=False)
        if use in (Use.WRITE, Use.READ_AND_WRITE):
            check_subclasses_apart(local)
        return local

    def _sum_terms(
        self,
        found: ParamsAndGrads,
        local: list[Tensor | None],
        terms: dict[int, Tensor],
        error: Exception | None,
    ) -> tuple[list[Tensor | None], Exception | None]:
        """Returns the tensors with each Partial gradient replaced by its sum, and any error."""
        partial = self._plan.partial
        parameters = in_plan_order(found.parameters, self._plan, cut=False)
        sums, is_refused = sum_partials(terms, partial, parameters, is_refused=error is not None)
        if is_refused and error is None:
            error = RuntimeError(
                "Nothing was clipped, because another rank refused its gradients or arguments. See "
                "that rank's error."
            )
        absent = [index for index in terms if local[index] is None]
        self.native.before_clamp(functools.partial(spread_sums, terms, sums, partial, absent))
        return [sums.get(index, tensor) for index, tensor in enumerate(local)], error

    def _hold_for_reading(self, local: list[Any], *, with_zeros: bool) -> None:
        if with_zeros:
            for index in self._with_implicit_zeros:
                local[index] = torch.cat([local[index].flatten(), local[index].new_zeros(1)])
        try:
            self.native.hold(local, Use.READ, only_usual=False)
        except (TypeError, RuntimeError) as unfit:
            self.native.refuse(unfit)

    def _dense_values(self, index: int, tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        if tensor.is_sparse:
            # Entries with the same index must be added up before they are squared or clamped.
            coalesced = tensor.detach().coalesce()
            if not tensor.is_coalesced():
                self._coalesced.append((tensor, coalesced))
            values = coalesced._values()
            if self._plan.by_rows and tensor.dim() >= 2 and values.numel():
                rows = coalesced.indices()[0].tolist()
                self.native.note_sparse_rows(index, rows, values.numel() // len(rows))
        elif tensor.layout in _COMPRESSED_LAYOUTS:
            values = tensor.detach().values()
        elif tensor.layout is torch.strided and tensor._is_zerotensor():
            # Such a tensor is immutable, and no clip would change it.
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        else:
            return tensor
        if values.numel() < tensor.numel():
            self._with_implicit_zeros.append(index)
        return values


def in_plan_order(values: list[Any], plan: Plan, *, cut: bool) -> list[Any]:
    """Converts one value for each found parameter to one for each of the plan's parameters.

    With `cut`, the values are tensors, and each is sliced to its part of a flat parameter.
    """
    if plan.owners is None:
        return values
    values = [values[owner] for owner in plan.owners]
    if cut:
        for index, flat_slice in plan.flat_slices.items():
            if values[index] is not None:
                values[index] = values[index].detach()[flat_slice]
    return values


def _weights(found: ParamsAndGrads, plan: Plan) -> list[Tensor | None]:
    """Returns this rank's weights where a rule needs row norms, and None elsewhere."""
    parameters = in_plan_order(found.parameters, plan, cut=True)
    weights: list[Tensor | None] = [None] * len(parameters)
    for index in plan.by_rows:
        weights[index] = local_tensor(parameters[index])
    return weights
