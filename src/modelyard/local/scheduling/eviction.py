"""Which runtimes must go before a load may start."""

from collections.abc import Collection, Iterable, Sequence

from modelyard.kcpps.unload_policy import Lane
from modelyard.local.machine.hardware import MemoryUse
from modelyard.local.scheduling.state import Footprint, MemoryBudget, Runtime, SchedulingRules, Seat


def backends_of(lanes: Iterable[Lane]) -> set[Seat]:
    """Images have a backend of their own. Every other lane belongs to the text backend."""
    return {"image" if lane == "image" else "text" for lane in lanes}


def is_on_lanes(footprint: Footprint, lanes: Collection[Lane]) -> bool:
    """Whether an operator's unload of these lanes covers it. Unlike a policy, it reaches the pool."""
    if footprint.placement == "shared":
        return not backends_of(lanes).isdisjoint(backends_of(footprint.lanes))
    return not footprint.lanes.isdisjoint(lanes)


def displaces(new: Footprint, old: Footprint, old_ids: Collection[str], rules: SchedulingRules) -> bool:
    """Whether `old`, which serves the configs `old_ids`, must go for `new` whatever memory there is."""
    if new.config_key == old.config_key:
        return False
    if not new.claims.isdisjoint(old.claims):
        return True
    if old.placement != "shared":
        is_replaced = new.placement == old.placement == "standalone_embeddings"
        return is_replaced or _is_evicted_by(old, new)
    if new.placement != "shared":
        return False
    return (rules.budget is None and not new.seats.isdisjoint(old.seats)) or _unloads(new, old, old_ids)


def succeeds(new: Footprint, old: Runtime) -> bool:
    """Whether `old` is the same model as it was before an edit. The two would need its memory twice."""
    is_same_model = new.config_id in old.config_ids or new.config_key == old.footprint.config_key
    return old.is_retired and is_same_model and not new.lanes.isdisjoint(old.footprint.lanes)


def _unloads(new: Footprint, old: Footprint, old_ids: Collection[str]) -> bool:
    """A shared config's policy: before I load, unload these."""
    policy = new.policy
    return (
        policy.everything
        or old.family in policy.families
        or not policy.configs.isdisjoint(old_ids)
        or not backends_of(policy.lanes).isdisjoint(backends_of(old.lanes))
    )


def _is_evicted_by(pooled: Footprint, new: Footprint) -> bool:
    """A pooled config's policy: evict me when one of these loads on a shared runtime."""
    policy = pooled.policy
    if new.placement != "shared":
        return new.placement == "standalone_embeddings" and "embeddings" in policy.lanes
    return (
        policy.everything
        or new.family in policy.families
        or new.config_id in policy.configs
        or not policy.lanes.isdisjoint(new.lanes)
        or ("text" in policy.lanes and "embeddings" in new.lanes)
    )


def over_pool_size(new: Footprint, staying: Sequence[Runtime], size: int) -> list[Runtime]:
    """`staying` is in the order in which they would best go. The lanes of one config count once."""
    if new.placement != "pool":
        return []
    others = [
        each
        for each in staying
        if each.footprint.placement == "pool" and each.footprint.config_key != new.config_key
    ]
    others.sort(key=lambda each: each.footprint.is_pinned)
    configs = list(dict.fromkeys(each.footprint.config_key for each in others))
    leaving = configs[: max(len(configs) + 1 - size, 0)]
    return [each for each in others if each.footprint.config_key in leaving]


def over_budget(need: MemoryUse, staying: Sequence[Runtime], budget: MemoryBudget) -> list[Runtime]:
    """`staying` is in the order in which they would best go. A load too large to fit at all runs alone."""
    kept = list(staying)
    leaving = []
    for runtime in staying:
        if not runtime.footprint.is_pinned and not _fits(need, kept, budget):
            kept.remove(runtime)
            leaving.append(runtime)
    # An early choice may have freed the wrong kind of memory, or too little to matter.
    for runtime in reversed(leaving[:-1]):
        if _fits(need, [*kept, runtime], budget):
            kept.append(runtime)
            leaving.remove(runtime)
    return leaving


def is_shut_out(need: MemoryUse, staying: Sequence[Runtime], budget: MemoryBudget) -> bool:
    """Whether pinned models leave too little. Only the total counts: engines spill from VRAM into RAM."""
    pinned = [each for each in staying if each.footprint.is_pinned and each.phase != "stopping"]
    return bool(pinned) and not _fits(need, pinned, MemoryBudget(budget.total))


def _fits(need: MemoryUse, beside: Sequence[Runtime], budget: MemoryBudget) -> bool:
    ram = need.ram + sum(each.memory.ram for each in beside)
    vram = need.vram + sum(each.memory.vram for each in beside)
    return ram <= budget.ram and vram <= budget.vram and ram + vram <= budget.total
