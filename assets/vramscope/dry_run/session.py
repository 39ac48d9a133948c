"""Sets a process up for a dry run, and saves the run when it ends or is told to."""

from __future__ import annotations

import json
import os
import random
import signal
import sys
from _thread import get_ident
from time import sleep
from types import TracebackType
from typing import Any

import torch

from ..channel import Channel, Options
from ..events import Entry
from ..files import is_running
from ..imports import after_import
from ..iterations import Iterations
from ..process import Process
from ..recorder import Recorder
from . import checkpoints, powers, ranks, solvers, stand_in
from .builds import refuse
from .catchers import catching_lines
from .doubts import OWN_CODE, Doubts, Kind
from .host import HostMemory
from .operators import Interceptor, can_intercept
from .reads import Reads
from .twins import Twins
from .values import Values

# A replay needs the start, so no event may be dropped. The run is stopped instead.
ENDLESS_RING = (1 << 31) - 1
QUIET_SECONDS, MAX_QUIET_WAITS = 0.2, 10


def attach(channel: Channel, options: Options) -> None:
    if not stand_in.is_loaded():
        refuse(channel, "not_preloaded")

    seed_generators()
    keep_fractions_from_allocator()
    recorder = DryRunRecorder(channel, options)
    recorder.start_with_cuda()
    DryRunIterations(channel, options.iterations or sys.maxsize, recorder)
    ranks.install(channel, recorder.doubts, recorder.stand_in)

    twins, host = Twins(recorder.stand_in), HostMemory(recorder.stand_in)
    values = Values(twins, host)
    reads = recorder.reads = Reads(values, host, recorder.doubts, options.takes_other_guess)
    recorder.stand_in.watch(recorder.doubts.at_stand_in_doubt, reads.at_read)
    if can_intercept():
        interceptor = recorder.interceptor = Interceptor(channel, recorder.at_operator)
        special = {**reads.handlers(), **solvers.handlers(values, recorder.doubts), **powers.handlers(values)}
        values.install(interceptor, special)
        host.install()
        checkpoints.install(host)
        if torch.distributed.is_available():
            from .collectives import Collectives

            Collectives(twins, recorder.doubts).install(interceptor)


def seed_generators() -> None:
    """A second run must differ from the first by its guesses alone. The program may seed them again."""
    random.seed(0)
    torch.default_generator.manual_seed(0)
    after_import("numpy.random", lambda module: module.seed(0))


def keep_fractions_from_allocator() -> None:
    """The program's own limit is noted, and left to the replay, as the card's is."""
    fractions: dict[int, float] = {}
    usual = getattr(torch._C, "_cuda_getMemoryFraction", lambda _device: 1.0)
    torch._C._cuda_setMemoryFraction = lambda fraction, device: fractions.update({device: fraction})
    torch._C._cuda_getMemoryFraction = lambda device: fractions.get(device, usual(device))


class DryRunProcess(Process):
    def snapshot(self) -> Entry:
        """Without the frames of ours that are above each operator."""
        snapshot = super().snapshot()
        events = [event for trace in snapshot["device_traces"] for event in trace]
        blocks = [block for segment in snapshot["segments"] for block in (segment, *segment["blocks"])]
        for entry in events + blocks:
            frames = entry.get("frames")
            while frames and frames[0]["filename"].startswith(OWN_CODE):
                del frames[0]
        return snapshot


class DryRunRecorder(Recorder):
    def __init__(self, channel: Channel, options: Options) -> None:
        self.max_events, options.max_events = options.max_events, ENDLESS_RING
        super().__init__(DryRunProcess(channel), channel, options)
        self.stand_in = stand_in.StandIn()
        self.doubts = Doubts(channel)
        self.interceptor: Interceptor | None = None
        self.reads: Reads | None = None
        self.has_searched_full_card = False

    def start(self) -> None:
        if torch.cuda.get_allocator_backend() != "native" or os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
            refuse(self.channel, "other_allocator")
        super().start()
        self.choose_architecture()

    def choose_architecture(self) -> None:
        major, minor = torch.cuda.get_device_capability()
        flags = torch._C._cuda_getArchFlags().split()
        built = sorted({int(flag.partition("_")[2].rstrip("af")) for flag in flags})
        usable = [each for each in built if each <= 10 * major + minor]
        self.stand_in.architecture.value = usable[-1] if usable else built[0]
        if not usable or (usable[-1] // 10 != major and f"compute_{usable[-1]}" not in flags):
            self.doubts.note(Kind.NO_KERNELS, str(torch.__version__))

    def at_operator(self) -> None:
        """No OOM comes, so the holders are searched for where the card has just been filled."""
        if self.stand_in.has_overflowed.value and not self.has_searched_full_card:
            self.has_searched_full_card = True
            self.search(lambda: self.searches.search_full_card(self.packages))

    def is_save_due(self) -> bool:
        """Only the end is saved."""
        return False

    def must_save_before_hard_exit(self) -> bool:
        return not self.has_ended

    def stop(self) -> None:
        self.channel.note("enough")
        super().stop()

    def tick(self) -> None:
        if not is_running(self.options.supervisor):
            # Nobody is left to hold it to its limits, or to read its trace.
            os.kill(os.getpid(), signal.SIGKILL)
        if self.has_ended:
            return
        if self.history.size(self.history.allocator.counters()) >= self.max_events:
            self.channel.note("full")
        elif not self.channel.is_asked_to_stop():
            return
        self.halt_program()
        self.end(None)

    def halt_program(self) -> None:
        """A snapshot takes the events and the heap one after the other, and they must agree."""
        if self.interceptor:
            self.interceptor.only_thread = get_ident()
        for _ in range(MAX_QUIET_WAITS):
            before = self.history.allocator.counters()
            sleep(QUIET_SECONDS)
            if self.history.allocator.counters() == before:
                return

    def end(self, fatal: TracebackType | None) -> None:
        if self.has_ended:
            return
        self.doubts.is_closed = True
        self.channel.note("saving")
        try:
            super().end(fatal)
        finally:
            self.channel.note("saved")

    def whole_history(self) -> Entry:
        snapshot = super().whole_history()
        events = [event for trace in snapshot["device_traces"] for event in trace]
        self.channel.attempt(lambda: self.note_the_rest(events))
        return snapshot

    def note_the_rest(self, events: list[Entry]) -> None:
        """An OOM comes where the cache has to grow, so only those stacks are searched."""
        growing = (event for event in events if event["action"] in ("segment_alloc", "segment_map"))
        files = {frame["filename"] for event in growing for frame in event.get("frames", ())}
        catchers = [dict(file=file, first=first, last=last) for file in files for first, last in catching_lines(file)]
        devices = self.history.allocator.devices
        outside = max(self.stand_in.used(device) - torch.cuda.memory_reserved(device) for device in devices)
        facts: dict[str, Any] = dict(catchers=catchers, outside=max(outside, 0), packages=self.packages)
        facts["has_read_floats"] = bool(self.reads and self.reads.has_read_floats)
        self.channel.note("facts", json.dumps(facts, ensure_ascii=False))


class DryRunIterations(Iterations):
    def __init__(self, channel: Channel, wanted: int, recorder: DryRunRecorder) -> None:
        super().__init__(channel, wanted, recorder.stop)
        self.count = 0

    def reach(self, count: int) -> None:
        if count > self.count:
            self.count = count
            self.channel.attempt(ranks.wait_for_watchdog)
            super().reach(count)
