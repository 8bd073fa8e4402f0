"""Timing a call beside its peers.

Each module in ``cases/`` has a generator ``cases()`` of ``Case``. Set-up happens inside it, so that
only the chosen topics pay for theirs.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Call = Callable[[], object]


@dataclass
class Case:
    """One piece of work, done by curvexp and by each named peer."""

    name: str
    ours: Call
    peers: Mapping[str, Call]
    # The ratio to the fastest peer that is aimed at, for the headline rows.
    target: float | None = None
    # The achieved error, against something independent.
    error: Callable[[], float] | None = None
    # Whether the speed-up on two threads is measured too.
    threads: bool = False


def best_times(calls, seconds=0.25):
    """The least time of each call. They take turns, so that noise falls on all alike."""
    best, loops = [], []
    for call in calls:
        start = time.perf_counter()
        call()
        best.append(time.perf_counter() - start)
        loops.append(math.ceil(2e-3 / best[-1]))
    deadline = time.perf_counter() + seconds * len(calls)
    rounds = 0
    while rounds < 3 or time.perf_counter() < deadline:
        for index, call in enumerate(calls):
            if rounds and best[index] > 4 * seconds:
                continue
            start = time.perf_counter()
            for _ in range(loops[index]):
                call()
            best[index] = min(best[index], (time.perf_counter() - start) / loops[index])
            loops[index] = math.ceil(2e-3 / best[index])
        rounds += 1
    return best


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3), ("us", 1e-6)]:
        if seconds >= size or unit == "us":
            return f"{seconds / size:.3g} {unit}"
