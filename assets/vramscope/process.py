"""What the recorders of one process share. Its hooks are set once, since PyTorch cannot take them back.

The program's threads run these methods, but for `tick`.
"""

from __future__ import annotations

import atexit
import functools
import multiprocessing.util
import os
import sys
from _thread import get_ident
from threading import main_thread
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import torch

from .cards import Cards
from .channel import Channel
from .compiled import hide_from_dynamo
from .events import Entry, Frames
from .history import History
from .holders.searches import before_next_backward
from .pending_errors import protect_backward_passes, protect_running_node
from .pools import watch_pools
from .rank import RankFinder
from .steps import Steps
from .totals import Totals
from .worker import Worker

if TYPE_CHECKING:
    from .recorder import Recorder

# Where a thread waits for the backward pass, by the release.
WAITS_FOR_BACKWARD = ("_engine_run_backward", "backward", "grad")


class Failure(NamedTuple):
    """The last OOM of a GPU."""

    limit: int
    # In the backward pass its event has no frames, but the main thread is still at the `.backward()` line.
    main_frames: Frames
    is_grad_off: bool
    live: int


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


class Process:
    current: Process | None = None

    def __init__(self, channel: Channel) -> None:
        Process.current = self
        self.channel = channel
        self.history = History()
        self.totals = Totals(self.history.allocator)
        self.cards = Cards()
        self.pools = watch_pools(channel)
        self.rank = RankFinder(channel)
        self.worker = Worker(channel, self.tick)
        # The outermost first. Other threads go through the list, so it is replaced and never changed.
        self.recorders: list[Recorder] = []
        # Set once CUDA has started. A forked child has another.
        self.pid: int | None = None
        self.steps = Steps()
        # An optimizer can be made before CUDA starts.
        channel.attempt(lambda: self.steps.watch(lambda: channel.attempt(self.await_backward)))

    def attach(self) -> None:
        """CUDA must have started."""
        if self.pid:
            return
        self.pid = os.getpid()
        self.history.allocator.find_devices()
        self.channel.attempt(lambda: protect_backward_passes(self.channel, lambda: bool(self.recorders)))
        self.channel.attempt(self.cards.watch_fractions)
        self.channel.attempt(self.totals.watch_resets)
        self.worker.start()
        self.channel.attempt(lambda: hide_from_dynamo(self.at_oom))
        torch._C._cuda_attach_out_of_memory_observer(self.at_oom)
        atexit.register(self.at_exit)
        if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) != "spawn":
            # A forked worker skips `atexit`.
            multiprocessing.util.Finalize(None, self.at_exit, exitpriority=0)
        self.save_before_hard_exit()

    def is_attached(self) -> bool:
        return os.getpid() == self.pid

    def add(self, recorder: Recorder) -> None:
        self.recorders = [*self.recorders, recorder]
        self.channel.attempt(self.await_backward)

    def remove(self, recorder: Recorder) -> None:
        self.recorders = [each for each in self.recorders if each is not recorder]
        if not self.recorders and self.is_attached():
            self.history.stop()

    def snapshot(self) -> Entry:
        return self.history.snapshot()

    def save_before_hard_exit(self) -> None:
        leave = os._exit

        @functools.wraps(leave)
        def save_and_leave(status: int) -> NoReturn:
            try:
                for recorder in self.recorders:
                    if recorder.must_save_before_hard_exit():
                        recorder.at_exit()
            finally:
                leave(status)

        # Pickle looks a function up by this, and `posix` has the original.
        save_and_leave.__module__ = "os"
        os._exit = save_and_leave

    def at_oom(self, device: int, _segment: int, limit: int, _free: int) -> None:
        if not self.recorders:
            return
        self.channel.attempt(protect_running_node)
        live = torch.cuda.memory_allocated(device)
        failure = Failure(limit, frames_of_waiting_main_thread(), not torch.is_grad_enabled(), live)
        for recorder in self.recorders:
            recorder.at_oom(device, failure)

    def await_backward(self) -> None:
        if any(recorder.searches.wants_backward() for recorder in self.recorders):
            before_next_backward(self.at_backward)

    def at_backward(self) -> None:
        for recorder in self.recorders:
            recorder.at_backward()

    def at_exit(self) -> None:
        for recorder in self.recorders:
            recorder.at_exit()

    def tick(self) -> None:
        for recorder in self.recorders:
            recorder.channel.attempt(recorder.tick)
