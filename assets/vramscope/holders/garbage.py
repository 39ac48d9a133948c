"""Finds what the collector would free, by its own method, and frees none of it."""

from __future__ import annotations

import gc
import sys
from collections import Counter
from itertools import compress, repeat
from operator import gt, sub
from typing import Any

SECONDS_PER_BLOCK = 1e-6
# The search takes some 200 bytes for each, and a job may be near the end of the host's memory too.
MAX_OBJECTS = 1_500_000


def expected_seconds() -> float:
    return sys.getallocatedblocks() * SECONDS_PER_BLOCK


def garbage() -> list[Any]:
    """Those with the most references come first, since they are the likeliest to be in the cycle."""
    everything = gc.get_objects()
    try:
        if len(everything) > MAX_OBJECTS:
            return []
        ids = list(map(id, everything))
        inside = Counter(map(id, filter(gc.is_tracked, gc.get_referents(*everything))))
        # What only a list refers to has this count, as it is asked here.
        [own] = map(sys.getrefcount, [object()])
        outside = list(map(sub, map(sys.getrefcount, everything), map(inside.get, ids, repeat(0))))
        front = list(compress(everything, map(gt, outside, repeat(own))))
        unreached = dict(zip(ids, everything))
    finally:
        everything.clear()
    while front:
        reached = map(unreached.pop, map(id, front), repeat(None))
        front = list(filter(gc.is_tracked, gc.get_referents(*reached)))
    return sorted(unreached.values(), key=lambda thing: -inside[id(thing)])
