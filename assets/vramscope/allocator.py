"""The calls into PyTorch's allocator: its counters, its snapshots, and its ring of events."""

from __future__ import annotations

import ctypes
import inspect
from enum import Enum
from functools import partial
from itertools import chain, compress
from operator import eq
from typing import Any, Callable, Iterable, NamedTuple

import torch

from .events import Entry
from .interpreter import calls

# No pool has this id, so a snapshot of it has no segments.
NO_POOL = (1 << 60, 1 << 60)
DRAIN_TRIES = 4


class Part(Enum):
    """What is wanted of a snapshot. An older PyTorch gives all of it anyway."""

    ALL = 1
    EVENTS = 2
    HEAP = 3


class Counters(NamedTuple):
    """Of one GPU. A program can reset all but the last two to 0."""

    allocs: int = 0
    frees_requested: int = 0
    frees_completed: int = 0
    ooms: int = 0
    bytes_taken: int = 0
    bytes_released: int = 0
    blocks: int = 0
    reserved: int = 0

    @staticmethod
    def of(stats: Entry) -> Counters:
        asked, active, reserved = (stats[key]["all"] for key in ("allocation", "active", "reserved_bytes"))
        events = asked["allocated"], asked["freed"], active["freed"], stats["num_ooms"]
        return Counters(*events, reserved["allocated"], reserved["freed"], active["current"], reserved["current"])

    def events_since(self, earlier: Counters) -> int:
        """But for those of segments."""
        return sum(now - then if now >= then else now for now, then in zip(self[:4], earlier))


class Allocator:
    def __init__(self) -> None:
        memory = torch.cuda.memory
        self.record = torch._C._cuda_record_memory_history
        self.can_clear = "clear_history" in inspect.signature(memory._record_memory_history_impl).parameters
        snapshot_options = inspect.signature(memory.memory_snapshot).parameters
        self.has_events_alone = "mempool_id" in snapshot_options
        self.has_heap_alone = "include_traces" in snapshot_options
        self.clear: Callable[[], None] | None = None
        self.devices = range(0)

    def find_devices(self) -> None:
        self.devices = range(torch._C._cuda_getDeviceCount())

    def start(self, ring_size: int) -> None:
        options = dict(stacks="python", max_entries=ring_size)
        self.native_call(**options)()
        if self.can_clear:
            self.clear = self.native_call(**options, clear_history=True)

    def stop(self) -> None:
        self.native_call(enabled=None)()

    def native_call(self, **options: object) -> Callable[[], None]:
        """The call into C that PyTorch makes for these options, whose arguments differ with each release."""
        caught: list[tuple[Any, ...]] = []
        usual = torch._C._cuda_record_memory_history
        torch._C._cuda_record_memory_history = lambda *arguments: caught.append(arguments)
        try:
            torch.cuda.memory._record_memory_history_impl(**options)
        finally:
            torch._C._cuda_record_memory_history = usual
        return partial(self.record, *caught[0])

    def counters(self) -> list[Counters]:
        return [Counters.of(torch._C._cuda_memoryStats(device)) for device in self.devices]

    def snapshot_call(self, part: Part) -> Callable[[], Entry]:
        """It is good for one call."""
        take: Callable[..., Entry] = torch._C._cuda_memorySnapshot
        if not self.has_events_alone:
            return take
        if part is Part.EVENTS:
            argument: tuple[int, ...] = NO_POOL
        elif part is Part.HEAP and self.has_heap_alone:
            argument = (0, 0, False)
        else:
            return partial(take, None)
        # PyTorch 2.8 to 2.11 drop a reference to each item that they do not own. In time that crashes Python.
        for item in argument:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
        return partial(take, argument)

    def snapshot(self, part: Part, then: Iterable[object] = ()) -> Entry:
        """`then` is run through straight after it, with no other thread in between."""
        # A snapshot imports `torch._inductor` unless it finds something there. That takes seconds, reads settings that
        # the program may yet change, and inside `atexit` turns Ctrl-C's status into 1.
        names = vars(torch)
        is_missing = "_inductor" not in names
        hide = [partial(names.setdefault, "_inductor", None)] if is_missing else []
        reveal = [partial(names.pop, "_inductor", None)] if is_missing else []
        try:
            results: list[Any] = list(chain(calls([*hide, self.snapshot_call(part), *reveal]), then))
        finally:
            if names.get("_inductor", True) is None:
                del names["_inductor"]
        snapshot: Entry = results[len(hide)]
        return snapshot

    def drain(self, part: Part) -> tuple[Entry, list[Counters]]:
        """A snapshot, and the counters that go with it. The ring is then cleared, if this PyTorch can do that."""
        stats = torch._C._cuda_memoryStats
        tries = 0
        while True:
            tries += 1
            before = [stats(device) for device in self.devices]
            # Once Inductor is loaded, a snapshot runs Python for each new frame, and other threads then get their turn.
            # So this is `if counters() == before: clear()`, but in C. What a last try loses, the next drain notices.
            is_unchanged = partial(all, map(eq, before, map(stats, self.devices)))
            may_finish = [True] if tries == DRAIN_TRIES else calls([is_unchanged])
            finished: list[bool] = []
            finish = [self.clear] if self.clear else []
            finish.append(partial(finished.append, True))
            snapshot = self.snapshot(part, then=calls(chain.from_iterable(compress([finish], may_finish))))
            if finished:
                return snapshot, [Counters.of(each) for each in before]
