"""Keeps Python's collector and the program's threads out of the way for a moment."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import contextmanager
from operator import methodcaller
from time import monotonic, sleep
from typing import Any, Callable, Iterable, Iterator

# Seconds for which the program's threads can be kept waiting.
MAX_PAUSE = 2.0

# What puts back each setting that is changed at this moment.
restorers: list[Callable[[], None]] = []


def restore_in_child() -> None:
    """The thread that would have done so is not forked."""
    while restorers:
        restorers.pop()()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=restore_in_child)


@contextmanager
def changed(get: Callable[[], Any], put: Callable[[Any], None], value: Any) -> Iterator[None]:
    usual = get()

    def restore() -> None:
        # The program may have set a value of its own meanwhile.
        if get() == value:
            put(usual)

    restorers.append(restore)
    put(value)
    try:
        yield
    finally:
        restore()
        restorers.remove(restore)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Our passing objects must not set off collections, which decide when the program's cycles free their tensors."""
    with changed(lambda: gc.get_threshold()[0], gc.set_threshold, 0):
        yield


@contextmanager
def threads_paused() -> Iterator[float]:
    """No other thread runs Python before the time that this gives, unless the caller lets go of the GIL."""

    def put(microseconds: int) -> None:
        # Python rounds this down.
        sys.setswitchinterval((microseconds + 0.5) / 1e6)

    with changed(lambda: round(sys.getswitchinterval() * 1e6), put, round(MAX_PAUSE * 1e6)):
        # A thread that already waits for the GIL has the old interval, until the GIL has changed hands.
        sleep(0.005)
        yield monotonic() + 0.9 * MAX_PAUSE


def calls(functions: Iterable[Callable[[], Any]]) -> Iterator[Any]:
    """Calls each as it is asked for.

    Python switches threads only between bytecodes. So if the functions are in C, and C consumes this, as `list` does,
    then no other thread runs from the first call to the last.
    """
    return map(methodcaller("__call__"), functions)
