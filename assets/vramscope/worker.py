"""The one thread that does the recorder's work. The program's threads only ask, and wait.

Much belongs to a thread, and is thus left alone: its current GPU, its dispatch modes, `torch.compile`'s hook, and the
exceptions that signal handlers raise in it. The `threading` module does not know this one, so a program that joins all
its threads does not wait for it.
"""

from __future__ import annotations

import signal
from _thread import LockType, allocate_lock, start_new_thread
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from time import time
from typing import Callable, TypeVar

from .channel import Channel

TICK_SECONDS = 0.5
# A disk that hangs must not hang the program.
MAX_WAIT_SECONDS = 300

Result = TypeVar("Result")


class Worker:
    def __init__(self, channel: Channel, at_tick: Callable[[], None]) -> None:
        self.channel = channel
        self.at_tick = at_tick
        self.tasks: SimpleQueue[tuple[Callable[[], None], LockType]] = SimpleQueue()

    def start(self) -> None:
        start_new_thread(self.serve, ())

    def call(self, task: Callable[[], None]) -> None:
        done = allocate_lock()
        done.acquire()
        self.tasks.put((task, done))
        done.acquire(timeout=MAX_WAIT_SECONDS)

    def result(self, task: Callable[[], Result]) -> Result:
        """For a caller that is the user, who wants the error too."""
        future: Future[Result] = Future()

        def run() -> None:
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)

        self.call(run)
        return future.result(timeout=0)

    def serve(self) -> None:
        if hasattr(signal, "pthread_sigmask"):
            # A signal that the program blocks, in order to wait for it, must not land here.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while True:
            self.serve_one()

    def serve_one(self) -> None:
        try:
            # By the clock, so that ranks which wait for each other all pause at once.
            task, done = self.tasks.get(timeout=TICK_SECONDS - time() % TICK_SECONDS)
        except Empty:
            self.channel.attempt(self.at_tick)
        else:
            self.channel.attempt(task)
            # It may hold a traceback, and with that the program's tensors.
            del task
            done.release()
