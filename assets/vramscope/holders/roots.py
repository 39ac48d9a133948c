"""The variables that a search starts from."""

from __future__ import annotations

import inspect
import os
import sys
import threading
from types import FrameType, ModuleType, TracebackType
from typing import Any, Iterator, NamedTuple

from ..shell import is_shells_own, running_shell
from .frame_locals import variables
from .paths import fields, is_a

OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Root(NamedTuple):
    name: str
    value: Any
    # Whose local it is.
    function: str | None = None
    is_users: bool = True


def running_frames() -> list[FrameType]:
    """The outermost first, and the main thread's before the others."""
    by_thread = sys._current_frames()
    # This frame would hold itself, and with it the program's, until the next collection.
    del by_thread[threading.get_ident()]
    frames = []
    for thread in sorted(by_thread, key=lambda each: each == threading.main_thread().ident):
        frame: FrameType | None = by_thread[thread]
        while frame:
            if not frame.f_code.co_filename.startswith(OWN_FOLDER):
                frames.append(frame)
            frame = frame.f_back
    return frames[::-1]


def frames_of(entry: TracebackType | None) -> list[FrameType]:
    frames = []
    while entry:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    return frames


class Roots:
    def __init__(self, frames: list[FrameType], packages: list[str]) -> None:
        self.frames = frames
        self.libraries = (STANDARD_LIBRARY, OWN_FOLDER, "<frozen", "<vramscope", *packages)
        modules = [(name, module) for name, module in sys.modules.copy().items() if is_a(module, ModuleType)]
        self.modules: dict[str, dict[str, Any]] = {name: fields(module).get("__dict__", {}) for name, module in modules}

    def is_users(self, file: object) -> bool:
        is_installed = type(file) is not str or "site-packages" in file or "dist-packages" in file
        return not is_installed and not str(file).startswith(self.libraries)

    def scopes(self) -> list[object]:
        """Every function refers to its globals, and a path through one would name nothing that the user knows."""
        scopes = [sys.modules, *self.modules.values(), *self.frames, *(frame.f_globals for frame in self.frames)]
        return [*scopes, running_shell()]

    def named(self) -> Iterator[list[Root]]:
        """In groups, each searched to its end before the next. An inner frame's argument thus names nothing."""
        users = [frame for frame in self.frames if self.is_users(frame.f_code.co_filename)]
        for frame in users:
            yield self.of_frame(frame, is_users=True)
        main = self.modules.get("__main__", {})
        yield list(of_globals(main, ""))
        for frame in self.frames:
            if frame not in users:
                yield self.of_frame(frame, is_users=False)
        for name, scope in self.modules.items():
            if scope is not main and self.is_users(scope.get("__file__")):
                yield list(of_globals(scope, f"{name}."))
        for frame in users:
            yield list(of_globals(frame.f_globals, ""))
        if running_shell():
            yield [Root("Out", main.get("Out"))]

    def of_frame(self, frame: FrameType, is_users: bool) -> list[Root]:
        function = frame.f_code.co_name if frame.f_code.co_flags & inspect.CO_OPTIMIZED else None
        if function is None and not is_users:
            return []
        # A comprehension's iterator is called `.0`.
        named = [(name, value) for name, value in variables(frame).items() if type(name) is str and name.isidentifier()]
        return [Root(name, value, function, is_users) for name, value in named if not is_shells_own(name, value)]

    def outermost_self(self, kind: type) -> Any:
        selves = (variables(frame).get("self") for frame in self.frames if frame.f_code.co_name == "_call_impl")
        return next((each for each in selves if is_a(each, kind)), None)


def of_globals(scope: dict[str, Any], prefix: str) -> Iterator[Root]:
    """With the attributes of the classes that it defines, since a walk enters no class."""
    for name, value in scope.copy().items():
        if is_shells_own(name, value):
            continue
        yield Root(f"{prefix}{name}", value)
        if is_a(value, type) and vars(value).get("__module__") == scope.get("__name__"):
            yield from (Root(f"{prefix}{name}.{key}", member) for key, member in vars(value).items())


def exceptions() -> list[Root]:
    """The last that was printed, as in a notebook, and those that a thread is handling."""
    roots = [Root(f"sys.{name}", getattr(sys, name, None)) for name in ("last_traceback", "last_value", "last_exc")]
    shell = running_shell()
    if shell:
        roots.append(Root("get_ipython().InteractiveTB.tb", getattr(shell.InteractiveTB, "tb", None)))
        roots.append(Root("get_ipython().last_execution_result", shell.last_execution_result))
    for handled in getattr(sys, "_current_exceptions", dict)().values():
        roots.append(Root("sys.exc_info()[1]", handled[1] if type(handled) is tuple else handled))
    return roots
