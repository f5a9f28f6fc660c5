"""How often `trace=True`, `find_nonfinite` and torch's anomaly mode name the cause of a NaN.

It prints the table of docs/nan.md. Nothing is timed.
"""

import re
import warnings
from typing import Any

import torch
import torch.distributed as dist

import gradclip
from benchmarks.nan_models import CAUSES, Built, Cause
from benchmarks.ranks import Rows, on_ranks


def build(cause: Cause) -> Built:
    torch.manual_seed(0)
    return cause.build()


def check_that_it_fails(cause: Cause) -> None:
    model, loss_function = build(cause)
    loss = loss_function()
    torch.autograd.backward(loss)
    grads = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    if all(tensor.isfinite().all() for tensor in (loss, *grads)):
        raise RuntimeError(f"{cause.title!r} gives no NaN or infinity with this version of torch.")


def by_tracing(cause: Cause) -> gradclip.Origin | None:
    model, loss_function = build(cause)
    clipper = gradclip.Clipper(model, trace=True)
    scaler = torch.amp.GradScaler("cpu", enabled=cause.has_loss_scale)
    torch.autograd.backward(scaler.scale(loss_function()))
    return clipper.step(torch.optim.SGD(model.parameters()), scaler=scaler).origin


def by_search(cause: Cause) -> gradclip.Origin | None:
    model, loss_function = build(cause)
    return gradclip.find_nonfinite(model, lambda: torch.autograd.backward(loss_function()))


def by_anomaly_mode(cause: Cause) -> str | None:
    """Returns the autograd node that anomaly mode names, without its suffix "Backward"."""
    model, loss_function = build(cause)
    if isinstance(model, torch.nn.parallel.DistributedDataParallel):
        model.require_backward_grad_sync = False  # The other rank would wait for one that raises.
    try:
        with torch.autograd.set_detect_anomaly(True):
            torch.autograd.backward(loss_function())
    except RuntimeError as error:
        named = re.search(r"Function '(\w+?)Backward\d*' returned nan", str(error))
        if named is None:
            raise
        return named[1]
    return None


def is_at_place(origin: gradclip.Origin | None, cause: Cause, *, may_be_inside: bool) -> bool:
    if origin is None or origin.phase != cause.phase:
        return False
    if (origin.rank or 0) != cause.rank:
        return False
    is_inside = bool(cause.module) and f"{origin.module}".startswith(f"{cause.module}.")
    return origin.module == cause.module or (may_be_inside and is_inside)


def is_operation(name: str | None, cause: Cause) -> bool:
    def plain(text: str | None) -> str:
        return (text or "").replace("_", "").lower()

    return cause.operation is not None and plain(name) == plain(cause.operation)


def score(cause: Cause) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        check_that_it_fails(cause)
        traced, found, anomaly = by_tracing(cause), by_search(cause), by_anomaly_mode(cause)
    operation = None if found is None else found.operation
    return {
        "cause": cause.title,
        "traced": traced,
        "found": found,
        "anomaly": anomaly,
        "traced_place": is_at_place(traced, cause, may_be_inside=False),
        "found_place": is_at_place(found, cause, may_be_inside=True),
        "found_operation": is_operation(operation, cause),
        "anomaly_operation": is_operation(anomaly, cause),
    }


def score_on_ranks(index: int) -> Rows:
    """Returns the row of the rank that is at fault."""
    rows: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(rows, score(CAUSES[index]))
    return [rows[CAUSES[index].rank]]


def _place(origin: dict[str, Any] | None) -> str:
    if origin is None:
        return "nothing"
    return f"{origin['phase']} of `{origin['module']}`" if origin["module"] else origin["phase"]


def table_row(cause: Cause, row: dict[str, Any]) -> str:
    title = cause.title if cause.report is None else f"{cause.title} ({cause.report})"
    expected = _place({"phase": cause.phase, "module": cause.module})
    if cause.operation is not None:
        expected += f", `{cause.operation}`"
    traced = "right" if row["traced_place"] else f"**{_place(row['traced'])}**"
    found = "right"
    if not row["found_place"]:
        found = f"**{_place(row['found'])}**"
    elif cause.operation is not None and not row["found_operation"]:
        found = f"**`{row['found']['operation']}`**"
    anomaly = "right" if row["anomaly_operation"] else row["anomaly"] or "nothing"
    return f"| {title} | {expected} | {traced} | {found} | {anomaly} |"


def run(rounds: int) -> Rows:
    """Scores each cause once, whatever `rounds` is."""
    print("| Cause | Expected | `trace=True` | `find_nonfinite` | Anomaly mode |")
    print("|---|---|---|---|---|")
    rows = []
    for index, cause in enumerate(CAUSES):
        rows += on_ranks(2, score_on_ranks, index) if cause.rank else [score(cause)]
        print(table_row(cause, rows[-1]))

    def count(key: str) -> int:
        return sum(row[key] for row in rows)

    print(
        f"\nModule and phase, of {len(rows)}: trace=True {count('traced_place')}, "
        f"find_nonfinite {count('found_place')}"
    )
    print(
        f"Operation, of {sum(cause.operation is not None for cause in CAUSES)}: find_nonfinite "
        f"{count('found_operation')}, anomaly mode {count('anomaly_operation')}"
    )
    return rows
