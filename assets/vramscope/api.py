"""`record`, `start` and `explain`. None of them imports PyTorch or starts CUDA: they wait for the program to."""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import sys
from types import TracebackType
from typing import Any, Callable, TypeVar, cast

from . import binary
from .files import tagged
from .recording import Recording, snapshot_now
from .report import Report

DEFAULT_MAX_EVENTS = 200_000

Function = TypeVar("Function", bound=Callable[..., Any])

# Those of `start`, by their files.
lasting: dict[str | None, Recording] = {}
# By its real path, the recording that each file is of.
latest: dict[str, Recording] = {}


def untraced(function: Function) -> Function:
    """Inside compiled code, Dynamo would compile ours, and would wait for a lock that CUDA's start holds."""
    disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
    return cast(Function, disable(function)) if disable else function


def begin(path: str | None, max_events: int) -> Recording:
    recording = Recording(path, max_events, replaces=latest.get(os.path.realpath(path)) if path else None)
    if path:
        latest[os.path.realpath(path)] = recording
    recording.start()
    return recording


def end(recording: Recording, traceback: TracebackType | None) -> None:
    # A block inside this one may have had the same file.
    latest[os.path.realpath(recording.options.output or "")] = recording
    recording.finish(traceback)


class record:
    """Records the GPU memory of a `with` block or a function. The file is saved at an OOM, and at the end."""

    def __init__(self, file: str | os.PathLike[str], *, max_events: int = DEFAULT_MAX_EVENTS) -> None:
        self._file, self._max_events = os.fspath(file), max_events
        self._open: list[Recording] = []

    def __enter__(self) -> None:
        self._open.append(untraced(begin)(os.path.abspath(self._file), self._max_events))

    def __exit__(self, _kind: object, _error: object, traceback: TracebackType | None) -> None:
        untraced(end)(self._open.pop(), traceback)

    def __call__(self, function: Function) -> Function:
        kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(is_kind(function) for is_kind in kinds):
            raise TypeError("that function returns before it has run, so use `with vramscope.record(…)` inside it")

        @functools.wraps(function)
        def recorded(*args: object, **kwargs: object) -> Any:
            with record(self._file, max_events=self._max_events):
                return function(*args, **kwargs)

        return cast(Function, recorded)


def start(file: str | os.PathLike[str] | None = None, *, max_events: int = DEFAULT_MAX_EVENTS) -> None:
    """Records from now on, for `explain()`. A file is saved at an OOM and at exit. To call it again does nothing."""
    path = None if file is None else os.path.abspath(file)
    if path not in lasting:
        lasting[path] = untraced(begin)(path, max_events)
        if path:
            atexit.register(lasting[path].finish_if_unused)


def explain(file: str | os.PathLike[str] | None = None) -> Report:
    """The report on any file that `vramscope explain` reads. With none, it is on this process as it is now."""
    path = untraced(snapshot_now)() if file is None else os.fspath(file)
    recording = latest.get(os.path.realpath(path))
    if recording:
        path = recording.saved_as(path)
    output = binary.run(["explain", "--format", "all", "--", path])
    return Report(path, output, why_cut_short(path, recording))


def why_cut_short(path: str, recording: Recording | None) -> str | None:
    """If the file was saved at an OOM, and the run went on."""
    at_exit = tagged(path, "exit")
    if os.path.isfile(path) and os.path.isfile(at_exit) and os.path.getmtime(at_exit) >= os.path.getmtime(path):
        return f"the run went on after its OOM, and its end is in {at_exit}"
    return recording.why_unfinished() if recording else None
