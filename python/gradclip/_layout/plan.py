"""Plans, which say who counts each element and which collectives run, and the cache of them."""

from collections.abc import Sequence
from typing import Any

from gradclip import _native
from gradclip._layout.builder import ClipperNeeds, PlanBuilder
from gradclip._layout.builder import Plan as Plan
from gradclip._layout.sharding import Sharding, ShardingOptions
from gradclip._torch.names import shape_of
from gradclip._torch.parameters import ParamsAndGrads, are_modules, process_groups


class PlanCache:
    """Keeps the latest few plans, each with a signature of all that it was built from.

    Args:
        size: The number of plans to keep.
        needs: What a Clipper's plans must provide. It is None for the plans of the functions.
    """

    def __init__(self, size: int, needs: ClipperNeeds | None = None) -> None:
        self._size = size
        self._needs = needs
        self._entries: list[tuple[_native.Signature, Plan]] = []

    def get(self, items: list[Any], found: ParamsAndGrads, options: ShardingOptions) -> Plan:
        """Returns the plan for the parameters that were found in `items`. It never communicates."""
        # The caller's layout may answer differently in each call, so it is asked every time.
        answers: Sequence[Sharding | None] = ()
        if options.layout is not None:
            answers = list(map(options.layout, found.parameters))
        signature = self._signature(items, found, options, answers)
        if signature is not None:
            for known, plan in self._entries:
                if signature.fits(known):
                    return plan
        plan = PlanBuilder(items, found, options, answers, self._needs).build_or_defer_error()
        if signature is not None:
            self._entries = [(signature, plan), *self._entries[: self._size - 1]]
        return plan

    def _signature(
        self,
        items: list[Any],
        found: ParamsAndGrads,
        options: ShardingOptions,
        answers: Sequence[Sharding | None],
    ) -> _native.Signature | None:
        """Returns None for a plan that cannot be used again."""
        needs, handles = self._needs, found.handles
        goes_by_identity = needs is not None or options.names_groups or bool(handles)
        signature = found.take_signature(with_identities=goes_by_identity)
        signature.add([options.scope, process_groups() if found.distributed else None])
        if needs is not None and needs.by_rows:
            signature.add([str((shape_of(each), each.layout)) for each in found.parameters])
        if needs is not None and needs.finds_layers:
            signature.add([each.requires_grad for each in found.parameters])
        if handles:  # A handle's parameters and their shards never change.
            signature.add(
                [[each, each.process_group, each.uses_sharded_strategy] for each in handles]
            )
        if not options.names_groups:
            return signature

        mappings = [*options.mappings, options.replicated_over or {}]
        if found.are_gradients and any(mappings):
            return None  # The mappings go by identity, and gradients are new objects in each step.
        dicts = [each if isinstance(each, dict) else dict(each) for each in mappings]
        signature.add([options.stages, options.pipelined, dicts, answers, options.layout is None])
        signature.add([options.averaged_over, items if are_modules(items) else None])
        return signature
