"""Saves a snapshot at an OOM and at exit, and with `--live` has the live file kept up to date.

The program's threads run the methods whose names start with `at_`, and `start` and `stop`. The worker runs the rest.
"""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import pickle
import sys
from _thread import get_ident
from contextlib import suppress
from threading import main_thread
from time import monotonic, sleep, time
from typing import Any, NamedTuple

import torch

from .allocator import Counters
from .allowance import Allowance
from .cards import Cards
from .census import take_census
from .channel import Channel, Options
from .compiled import hide_from_dynamo
from .events import Entry, Frames
from .files import SnapshotFile, tagged
from .history import History
from .interpreter import collector_paused, threads_paused
from .live_file import LiveFile
from .pools import watch_pools
from .rank import Rank, RankFinder
from .sampler import Sampler
from .worker import Worker

# Seconds between two saves of caught OOMs. Within these bounds it is four times what a save takes.
MIN_PAUSE, MAX_PAUSE = 1.0, 3.0
# A job that goes on catching OOMs gives their saves this share of its time, once they have had these seconds.
SAVING_SHARE, SAVING_SECONDS = 0.05, 10.0
# Seconds that a process waits for vramscope to stop it.
MAX_STOP_WAIT = 120
# Where a thread waits for the backward pass, by the release.
WAITS_FOR_BACKWARD = ("_engine_run_backward", "backward", "grad")


class Failure(NamedTuple):
    """The last OOM of a GPU."""

    limit: int
    # In the backward pass its event has no frames, but the main thread is still at the `.backward()` line.
    main_frames: Frames


def frames_of_waiting_main_thread() -> Frames:
    """A frame keeps its variables alive, so those of a thread that runs on are left alone."""
    main = main_thread().ident or 0
    frame = sys._getframe(1).f_back if main == get_ident() else sys._current_frames().get(main)
    if frame and main != get_ident() and frame.f_code.co_name not in WAITS_FOR_BACKWARD:
        return []
    frames = []
    while frame:
        frames.append(dict(filename=frame.f_code.co_filename, line=frame.f_lineno, name=frame.f_code.co_name))
        frame = frame.f_back
    return frames


def requests(trace: list[Entry]) -> list[str]:
    """How each request ended."""
    return [event["action"] for event in trace if event["action"] in ("alloc", "oom")]


class Recorder:
    def __init__(self, channel: Channel, options: Options) -> None:
        self.channel = channel
        self.options = options
        self.history = History(options.max_events, is_drained=options.live_share > 0)
        self.cards = Cards()
        self.pools = watch_pools(channel)
        self.rank = RankFinder(channel)
        self.worker = Worker(channel, self.tick)
        self.sampler: Sampler | None = None
        self.imported_by = os.getpid()
        self.names: dict[Rank, str] = {}
        self.file: SnapshotFile | None = None
        self.failures: dict[int, Failure] = {}
        self.failed_at: float | None = None
        # The `failed_at` of the last save, and whether that save has a census.
        self.saved_failure: float | None = None
        self.has_saved_census = False
        self.next_save = 0.0
        self.saving = Allowance(SAVING_SHARE, SAVING_SECONDS, monotonic)
        self.has_ended = False

    def start(self) -> None:
        self.history.start()
        if self.options.live_share:
            self.sampler = Sampler(self.history, self.cards, LiveFile(self.channel), self.options.live_share)
        self.worker.start()
        self.channel.attempt(lambda: hide_from_dynamo(self.at_oom))
        torch._C._cuda_attach_out_of_memory_observer(self.at_oom)
        atexit.register(self.at_exit)
        if os.getpid() != self.imported_by:
            # A forked worker of `multiprocessing` skips `atexit`.
            multiprocessing.util.Finalize(None, self.at_exit, exitpriority=0)
        self.channel.note("started")

    def at_oom(self, device: int, _segment: int, limit: int, _free: int) -> None:
        self.failures[device] = Failure(limit, frames_of_waiting_main_thread())
        self.failed_at = time()
        if self.is_save_due() and os.getpid() == self.history.pid:
            self.worker.call(lambda: self.save_oom(is_job_waiting=True))

    def at_exit(self) -> None:
        if os.getpid() == self.history.pid:
            self.worker.call(self.end)

    def stop(self) -> None:
        """Saves, and waits to be killed with the other ranks. An exit would let a script go on to its next command."""
        if os.getpid() != self.history.pid:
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
            self.save_oom(is_job_waiting=False)
            self.update_live_file(None)

    def is_save_due(self) -> bool:
        return self.failed_at != self.saved_failure and monotonic() >= self.next_save and self.saving.balance() > 0

    def save_oom(self, is_job_waiting: bool) -> None:
        if not self.is_save_due():
            return
        began, failed_at = monotonic(), self.failed_at
        try:
            with self.saving.spending():
                with collector_paused():
                    snapshot = self.snapshot(is_job_waiting, is_last=False)
                    # By now a short history may have lost it, and the earlier file is then the only evidence.
                    has_oom = any("oom" in each for each in self.failed_requests(snapshot))
                    content = pickle.dumps(snapshot, protocol=4)
                    del snapshot
                if has_oom:
                    self.own_file().save(content)
                    self.has_saved_census = is_job_waiting
                self.saved_failure = failed_at
        finally:
            self.next_save = monotonic() + min(max(4 * (monotonic() - began), MIN_PAUSE), MAX_PAUSE)

    def end(self) -> None:
        self.has_ended = True
        with collector_paused():
            snapshot = self.snapshot(is_job_waiting=True, is_last=True)
        if not snapshot["vramscope"]["devices"]:
            return
        failed = self.failed_requests(snapshot)
        file = self.own_file()
        if file.path and not all("oom" in each for each in failed):
            file = SnapshotFile(self.channel, tagged(file.path, "exit"), self.options.run / 1000)
        elif file.is_in_place() and self.has_saved_census and self.saved_failure == self.failed_at:
            if any(each[-1] == "oom" for each in failed):
                # The OOM was the end, and the snapshot taken then is the better one.
                return
        file.save(pickle.dumps(snapshot, protocol=4))

    def failed_requests(self, snapshot: Entry) -> list[list[str]]:
        """For each GPU that has run out of memory."""
        return [requests(snapshot["device_traces"][device]) for device in list(self.failures)]

    def snapshot(self, is_job_waiting: bool, is_last: bool) -> Entry:
        """Unless the job waits for it, neither its objects nor the driver may be touched."""
        failures = dict(self.failures)
        for device, counters in enumerate(self.history.allocator.counters()):
            if counters != Counters() or device in failures:
                self.cards.add(device)
        for device, failure in failures.items():
            self.cards.known[device]["limit"] = failure.limit
        census: dict[int, Entry] = {}
        if is_job_waiting and self.cards.known:
            self.channel.attempt(self.cards.measure)
            with threads_paused() as deadline:
                self.channel.attempt(lambda: census.update(take_census(self.cards.known, deadline)))
                snapshot = self.history.snapshot()
        else:
            snapshot = self.history.snapshot()

        noted: dict[int, Entry] = {device: dict(device=device) for device in self.cards.known}
        for device, failure in failures.items():
            noted[device]["oom_frames"] = failure.main_frames
        for device, found in census.items():
            noted[device]["census"] = found
        devices = [dict(card, **noted[card["device"]]) for card in self.cards.listed()]
        # What tells this file from any other comes last.
        snapshot["vramscope"] = dict(devices=devices, **self.facts(), **self.identity(), saved_at=time())
        notes = dict(noted=list(noted.values()), end=is_last)
        self.channel.attempt(lambda: self.update_live_file(notes))
        return snapshot

    def update_live_file(self, notes: dict[str, Any] | None) -> None:
        """With notes, it must catch up now. After a fault of ours its heap is not to be trusted, so it ends there."""
        sampler, self.sampler = self.sampler, None
        if not sampler:
            return
        sampler.file.set_name(os.path.splitext(self.name())[0] + ".live", self.identity())
        if notes is None:
            sampler.tick(self.facts())
        else:
            sampler.catch_up(self.facts(), notes)
        self.sampler = sampler

    def facts(self) -> dict[str, Any]:
        return dict(pools=list(self.pools), failed_at=self.failed_at)

    def identity(self) -> dict[str, Any]:
        return dict(torch=str(torch.__version__), rank=self.rank.find().number, run=self.options.run, pid=os.getpid())

    def name(self) -> str:
        """No two processes of a run have the same, even if one has ended before the other starts."""
        rank = self.rank.find()
        if rank not in self.names:
            name = self.options.output if rank.is_alone else tagged(self.options.output, f"rank{rank.number}")
            claim = "alone" if rank.is_alone else str(rank.number)
            is_own = name in self.names.values() or self.channel.is_first_with(claim)
            self.names[rank] = name if is_own else tagged(name, f"pid{os.getpid()}")
        return self.names[rank]

    def own_file(self) -> SnapshotFile:
        self.file = self.file or SnapshotFile(self.channel, self.name(), self.options.run / 1000)
        return self.file
