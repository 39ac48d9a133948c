"""`record`, `start` and `explain`. None of them imports PyTorch or starts CUDA: they wait for the program to."""

from __future__ import annotations

import os
from contextlib import ContextDecorator
from types import TracebackType

from . import binary
from .recording import Recording, snapshot_now
from .report import Report

DEFAULT_MAX_EVENTS = 200_000

# Those of `start`, by their files.
lasting: dict[str | None, Recording] = {}
# The latest that was to be saved under each name.
latest: dict[str, Recording] = {}


def begin(file: str | os.PathLike[str] | None, max_events: int) -> Recording:
    path = None if file is None else os.path.abspath(file)
    recording = Recording(path, max_events, replaces=latest.get(path or ""))
    if path:
        latest[path] = recording
    recording.start()
    return recording


class record(ContextDecorator):
    """Records the GPU memory of a `with` block or a function. The file is saved at an OOM, and at the end."""

    def __init__(self, file: str | os.PathLike[str], *, max_events: int = DEFAULT_MAX_EVENTS) -> None:
        self._file, self._max_events = file, max_events
        self._open: list[Recording] = []

    def __enter__(self) -> None:
        self._open.append(begin(self._file, self._max_events))

    def __exit__(self, _kind: object, _error: object, traceback: TracebackType | None) -> None:
        self._open.pop().finish(traceback)


def start(file: str | os.PathLike[str] | None = None, *, max_events: int = DEFAULT_MAX_EVENTS) -> None:
    """Records from now on, for `explain()`. A file is saved at an OOM and at exit. To call it again does nothing."""
    path = None if file is None else os.path.abspath(file)
    if path not in lasting:
        lasting[path] = begin(path, max_events)


def explain(file: str | os.PathLike[str] | None = None) -> Report:
    """The report on any file that `vramscope explain` reads. With none, it is on this process as it is now."""
    if file is None:
        path = snapshot_now()
    else:
        recording = latest.get(os.path.abspath(file))
        path = recording.saved_as(os.fspath(file)) if recording else os.fspath(file)
    return Report(path, binary.run(["explain", "--format", "all", "--", path]))
