"""Saves a snapshot at an OOM and at the end, and with `--live` has the live file kept up to date.

The program's threads run the methods whose names start with `at_`, and `start`, `now`, `finish` and `stop`. The
worker runs the rest.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
from _thread import get_ident
from contextlib import suppress
from time import monotonic, sleep, time
from types import TracebackType
from typing import Any, Callable, NamedTuple

import torch

from .allocator import Counters
from .allowance import Allowance
from .census import expected_seconds, take_census
from .channel import Channel, Options
from .events import Entry
from .files import SnapshotFile, tagged
from .holders.graphs import result_shapes
from .holders.searches import Searches
from .interpreter import job_paused
from .live_file import LiveFile
from .packages import installed_packages
from .process import Failure, Process
from .rank import Rank
from .sampler import Sampler
from .shell import cell_names, running_shell
from .sources import checksums
from .totals import tail

# Seconds between two saves of caught OOMs. Within these bounds it is four times what a save takes.
MIN_SAVE_INTERVAL, MAX_SAVE_INTERVAL = 1.0, 3.0
# A job that goes on catching OOMs gives their saves this share of its time, once they have had these seconds.
SAVING_SHARE, SAVING_SECONDS = 0.05, 10.0
# What it takes to read one event or block, and to pickle it.
SECONDS_PER_SAVED = 1e-5
# Seconds that a process waits for vramscope to stop it.
MAX_STOP_WAIT = 120


class Snapshot(NamedTuple):
    content: bytes
    # For each GPU that has run out of memory, how each request in its history ended.
    requests: list[list[str]]


def requests(trace: list[Entry]) -> list[str]:
    """How each request ended."""
    return [event["action"] for event in trace if event["action"] in ("alloc", "oom")]


class Recorder:
    def __init__(self, process: Process, channel: Channel, options: Options) -> None:
        self.process = process
        self.history, self.cards = process.history, process.cards
        self.channel = channel
        self.options = options
        if options.live_share:
            self.history.prepare_to_drain(options.max_events)
        self.sampler: Sampler | None = None
        self.tags: dict[Rank, list[str]] = {}
        self.file: SnapshotFile | None = None
        self.failures: dict[int, Failure] = {}
        self.failed_at: float | None = None
        # The `failed_at` of the last save, and whether that save has a census.
        self.saved_failure: float | None = None
        self.has_saved_census = False
        self.has_deferred = False
        # Those that have met an OOM, and are about to wait for its save.
        self.failing_threads: set[int] = set()
        self.next_save = 0.0
        self.saving = Allowance(SAVING_SHARE, SAVING_SECONDS, monotonic)
        self.has_ended = False
        # By GPU, how many events came before it started, and whether the history has any of those.
        self.events_before: list[int] = []
        self.shares_history = False
        self.packages: list[str] = []
        self.sources: list[list[int | None]] = []
        self.searches = Searches(self.history, process.steps)

    def start_with_cuda(self) -> None:
        """To start now would read PYTORCH_CUDA_ALLOC_CONF before the program has had its chance to set it."""
        torch.cuda._lazy_call(lambda: self.channel.attempt(self.start))

    def start(self) -> None:
        if self.has_ended or self.options.own_pid not in (None, os.getpid()):
            return
        self.process.attach()
        self.shares_history = not self.history.start(self.options.max_events, takes_over=not self.options.own_pid)
        self.events_before = self.process.totals.events()
        if self.options.live_share:
            self.sampler = Sampler(self.history, self.cards, LiveFile(self.channel), self.options.live_share)
        self.process.add(self)
        self.channel.note("started")

    def on_worker(self, task: Callable[[], None]) -> None:
        """A forked child has no worker, and records nothing."""
        if self.process.is_attached():
            self.process.worker.call(lambda: self.channel.attempt(task))

    def must_save_before_hard_exit(self) -> bool:
        """Only an OOM that waits to be saved holds it up. The file would else end with an earlier one."""
        return self.failed_at != self.saved_failure

    def at_oom(self, device: int, failure: Failure) -> None:
        # The latest is last.
        self.failures = {**{gpu: each for gpu, each in self.failures.items() if gpu != device}, device: failure}
        self.failing_threads.add(get_ident())
        try:
            self.failed_at = time()
            self.channel.attempt(lambda: self.search_at_oom(device))
            self.save_or_defer()
        finally:
            self.failing_threads.discard(get_ident())

    def search_at_oom(self, device: int) -> None:
        # What an earlier OOM showed must not be taken for this one's.
        self.searches.at_ooms.pop(device, None)
        if self.searches.wants_oom(self.is_save_due()):
            gradients = result_shapes(torch._C._current_autograd_node())
            with self.saving.spending():
                self.search(lambda: self.searches.search_at_oom(device, self.packages, gradients))

    def at_backward(self) -> None:
        if self.searches.wants_backward():
            self.search(lambda: self.searches.search_before_backward(self.packages))

    def search(self, search: Callable[[], None]) -> None:
        if not self.has_ended:
            self.on_worker(self.find_packages)
            self.on_worker(search)

    def save_or_defer(self) -> None:
        if self.is_save_due() and self.process.is_attached():
            self.on_worker(lambda: self.save_oom(is_job_waiting=True))
        elif not self.has_deferred:
            # Should the job be killed first, `record` can say that its files lack an OOM.
            self.has_deferred = True
            self.channel.note("deferred")

    def at_exit(self) -> None:
        self.on_worker(lambda: self.end(getattr(sys, "last_traceback", None)))

    def finish(self, traceback: TracebackType | None) -> None:
        """The process goes on. The traceback is of an error that ends the recording."""
        try:
            if self in self.process.recorders:
                self.on_worker(lambda: self.end(traceback))
        finally:
            self.has_ended = True
            self.channel.attempt(lambda: self.process.remove(self))

    def now(self) -> bytes:
        """A snapshot, which is not saved. Unlike all else here, it raises what goes wrong."""
        return self.process.worker.result(self.snapshot_with_holders)

    def snapshot_with_holders(self) -> bytes:
        self.channel.attempt(self.find_packages)
        # An OOM that was not searched has left its variables only in its traceback.
        is_unsearched = any(device not in self.searches.at_ooms for device in list(self.failures)[-1:])
        fatal = getattr(sys, "last_traceback", None) if is_unsearched else None
        self.channel.attempt(lambda: self.searches.search_at_end(self.packages, fatal))
        try:
            return self.snapshot(is_job_waiting=True, is_last=False).content
        finally:
            self.searches.at_end = None

    def stop(self) -> None:
        """Saves, and waits to be killed with the other ranks. An exit would let a script go on to its next command."""
        if not self.process.is_attached():
            return
        self.at_exit()
        for stream in sys.stdout, sys.stderr:
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        self.channel.note("done")
        deadline = monotonic() + MAX_STOP_WAIT
        while self.channel.is_open() and monotonic() < deadline:
            sleep(0.1)
        os._exit(0)

    def tick(self) -> None:
        if not self.has_ended:
            # A save from here has no census, so it must not take the place of one that a thread will wait for.
            if self.is_save_due() and not self.failing_threads:
                self.save_oom(is_job_waiting=False)
            self.update_live_file(None)

    def is_save_due(self) -> bool:
        return self.failed_at != self.saved_failure and monotonic() >= self.next_save and self.saving.balance() > 0

    def save_oom(self, is_job_waiting: bool) -> None:
        if not self.is_save_due():
            return
        if not self.options.output:
            self.note_saved(self.failed_at)
            return
        began, failed_at = monotonic(), self.failed_at
        try:
            with self.saving.spending():
                snapshot = self.snapshot(is_job_waiting, is_last=False)
                # By now a short history may have lost it, and the earlier file is then the only evidence.
                if any("oom" in each for each in snapshot.requests):
                    self.own_file().save(snapshot.content)
                    self.has_saved_census = is_job_waiting
                self.note_saved(failed_at)
        finally:
            self.next_save = monotonic() + min(max(4 * (monotonic() - began), MIN_SAVE_INTERVAL), MAX_SAVE_INTERVAL)

    def note_saved(self, failed_at: float | None) -> None:
        self.saved_failure = failed_at
        if self.has_deferred and failed_at == self.failed_at:
            self.has_deferred = False
            self.channel.note("caught_up")

    def end(self, fatal: TracebackType | None) -> None:
        self.has_ended = True
        if not self.options.output:
            return
        failed_at = self.failed_at
        self.channel.attempt(self.find_packages)
        self.channel.attempt(lambda: self.searches.search_at_end(self.packages, fatal))
        snapshot = self.snapshot(is_job_waiting=True, is_last=True)
        if not self.cards.known:
            return
        file = self.own_file()
        has_lost_an_oom = not all("oom" in each for each in snapshot.requests)
        ends_at_oom = any(each[-1:] == ["oom"] for each in snapshot.requests)
        is_oom_saved = self.saved_failure == failed_at and self.has_saved_census and file.is_in_place()
        if file.path and has_lost_an_oom:
            SnapshotFile(self.channel, tagged(file.path, "exit"), self.options.began).save(snapshot.content)
        # If the OOM was the end, the snapshot taken then is the better one.
        elif not (ends_at_oom and is_oom_saved):
            file.save(snapshot.content)
            self.has_saved_census = True
        self.note_saved(failed_at)

    def snapshot(self, is_job_waiting: bool, is_last: bool) -> Snapshot:
        """Unless the job waits for it, neither its objects nor the driver may be touched."""
        failures = dict(self.failures)
        self.channel.attempt(self.find_packages)
        self.channel.attempt(self.find_sources)
        counters = self.history.allocator.counters()
        for device, each in enumerate(counters):
            if each != Counters() or device in failures:
                self.cards.add(device)
        noted: dict[int, Entry] = {device: dict(device=device) for device in self.cards.known}
        for device, failure in failures.items():
            self.cards.known[device]["limit"] = failure.limit
            noted[device].update(oom_frames=failure.main_frames, grad_off=failure.is_grad_off)
        takes_census = is_job_waiting and bool(noted)
        if takes_census:
            self.channel.attempt(self.cards.measure)

        seconds = self.history.size(counters) * SECONDS_PER_SAVED + (expected_seconds() if takes_census else 0)
        with self.history.lock, job_paused(seconds) as deadline:
            if takes_census:
                self.channel.attempt(lambda: self.add_census(noted, deadline))
            snapshot = self.pickled(noted, list(failures))
        self.channel.attempt(lambda: self.update_live_file(dict(noted=list(noted.values()), end=is_last)))
        return snapshot

    def add_census(self, noted: dict[int, Entry], deadline: float) -> None:
        for device, census in take_census(noted, deadline).items():
            noted[device]["census"] = census

    def pickled(self, noted: dict[int, Entry], failed_devices: list[int]) -> Snapshot:
        snapshot = self.whole_history()
        incomplete = self.keep_own_events(snapshot)
        counters = self.history.allocator.counters()
        devices = [dict(card, **noted[card["device"]]) for card in self.cards.listed()]
        for each in devices:
            each["searches"] = self.searches.of_device(each["device"], counters[each["device"]].allocs)
            if each["device"] in incomplete:
                each["counted_peak"] = self.process.totals.peak(each["device"])
        # What tells this file from any other comes last.
        snapshot["vramscope"] = dict(
            devices=devices,
            sources=self.sources,
            cells=list(cell_names().items()) if running_shell() else None,
            **self.facts(),
            **self.identity(),
            saved_at=time(),
        )
        traces = [snapshot["device_traces"][device] for device in failed_devices]
        return Snapshot(pickle.dumps(snapshot, protocol=4), [requests(trace) for trace in traces])

    def keep_own_events(self, snapshot: Entry) -> set[int]:
        """Drops those from before it started. Gives the GPUs whose history lacks some of the rest."""
        traces, incomplete = snapshot["device_traces"], set()
        for device, (trace, now) in enumerate(zip(traces, self.process.totals.events())):
            own = tail(trace, now - (self.events_before[device] if self.events_before else 0))
            if self.shares_history:
                traces[device] = own.events
            if not own.is_whole:
                incomplete.add(device)
        if self.shares_history and "external_annotations" in snapshot:
            annotations, began = snapshot["external_annotations"], 1e6 * self.options.began
            snapshot["external_annotations"] = [each for each in annotations if each["time_us"] >= began]
        return incomplete

    def whole_history(self) -> Entry:
        return self.process.snapshot()

    def update_live_file(self, notes: dict[str, Any] | None) -> None:
        """With notes, it must catch up now. After a fault of ours its heap is not to be trusted, so it ends there."""
        sampler, self.sampler = self.sampler, None
        if not sampler:
            return
        sampler.file.set_name(self.own_name(os.path.splitext(self.options.output or "")[0] + ".live"), self.identity())
        if notes is None:
            self.channel.attempt(self.find_packages)
            sampler.tick(self.facts())
        else:
            sampler.catch_up(self.facts(), notes)
        self.sampler = sampler

    def find_packages(self) -> None:
        """It reads files, so it is done before the job is paused."""
        self.packages = installed_packages()

    def find_sources(self) -> None:
        self.sources = checksums(self.packages, self.options.run / 1000)

    def facts(self) -> dict[str, Any]:
        return dict(pools=list(self.process.pools), failed_at=self.failed_at, packages=self.packages)

    def identity(self) -> dict[str, Any]:
        process = dict(rank=self.process.rank.find().number, run=self.options.run, pid=os.getpid())
        is_wsl = sys.platform == "linux" and "microsoft" in os.uname().release.lower()
        return dict(torch=str(torch.__version__), **process, wsl=int(is_wsl))

    def own_name(self, path: str) -> str:
        """No two processes of a run have the same, even if one has ended before the other starts."""
        rank = self.process.rank.find()
        if rank not in self.tags:
            tags = [] if rank.is_alone else [f"rank{rank.number}"]
            is_first = tags in self.tags.values() or self.channel.is_first_with("".join(tags) or "alone")
            self.tags[rank] = tags if is_first else [*tags, f"pid{os.getpid()}"]
        return functools.reduce(tagged, self.tags[rank], path)

    def own_file(self) -> SnapshotFile:
        if not self.file:
            self.file = SnapshotFile(self.channel, self.own_name(self.options.output or ""), self.options.began)
        return self.file
