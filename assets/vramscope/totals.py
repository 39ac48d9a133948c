"""PyTorch's counts of events and its peaks, as they would be had the program reset none of them."""

from __future__ import annotations

import functools
from collections import Counter
from typing import NamedTuple

import torch

from .allocator import Allocator, Counters
from .events import Entry

RESETS = (
    "_cuda_resetAccumulatedMemoryStats",
    "_cuda_resetPeakMemoryStats",
    "_accelerator_resetAccumulatedStats",
    "_accelerator_resetPeakStats",
)
# The events that `Counters.events_since` counts.
COUNTED = frozenset(["alloc", "free_requested", "free_completed", "oom"])


class Tail(NamedTuple):
    events: list[Entry]
    # False if the trace has lost some of them.
    is_whole: bool


def tail(trace: list[Entry], count: int) -> Tail:
    """The last `count` counted events, with those of segments that go with them."""
    start = len(trace)
    while start and (count > 0 or trace[start - 1]["action"] in ("segment_alloc", "segment_map")):
        start -= 1
        count -= trace[start]["action"] in COUNTED
    return Tail(trace[start:], is_whole=count <= 0)


class Totals:
    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        # By GPU, what the resets have taken away.
        self.lost_events: Counter[int] = Counter()
        self.lost_peaks: Counter[int] = Counter()

    def watch_resets(self) -> None:
        for name in RESETS:
            if hasattr(torch._C, name):
                self.watch(name)

    def watch(self, name: str) -> None:
        reset = getattr(torch._C, name)

        @functools.wraps(reset)
        def remember_and_reset(*arguments: object) -> None:
            before = self.events()
            for device in self.allocator.devices:
                self.lost_peaks[device] = self.peak(device)
            reset(*arguments)
            for device, after in enumerate(self.events()):
                self.lost_events[device] += max(before[device] - after, 0)

        setattr(torch._C, name, remember_and_reset)

    def events(self) -> list[int]:
        """By GPU."""
        counters = enumerate(self.allocator.counters())
        return [self.lost_events[device] + each.events_since(Counters()) for device, each in counters]

    def peak(self, device: int) -> int:
        """The most bytes that were requested at once."""
        since_reset: int = torch._C._cuda_memoryStats(device)["requested_bytes"]["all"]["peak"]
        return max(since_reset, self.lost_peaks[device])
