"""Splitting models into shards that take about equally long, the same way on every machine."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from compilegate_runner.protocol import Model


def split(models: Sequence[Model], shards: int) -> list[list[Model]]:
    """Deal the longest model first, each to the shard with the least work so far.

    Models that need a checkout go first, and the others fill up: no shard may take more than its
    share of those, plus one, so that each keeps enough to run where the checkout is out of reach.
    """
    parts: list[list[Model]] = [[] for _ in range(shards)]
    seconds = [0.0] * shards
    for needs_checkout in (True, False):
        group = [model for model in models if (model.source == "checkout") == needs_checkout]
        mixed = len(group) < len(models) and not needs_checkout
        room = [-(-len(group) // shards) + 1 if mixed else len(group)] * shards
        least_busy = sorted((seconds[index], len(parts[index]), index) for index in range(shards))
        for model in sorted(group, key=lambda model: (-model.seconds, model.name)):
            *_, index = heapq.heappop(least_busy)
            parts[index].append(model)
            seconds[index] += model.seconds
            room[index] -= 1
            if room[index]:
                heapq.heappush(least_busy, (seconds[index], len(parts[index]), index))
    return parts
