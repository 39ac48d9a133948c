"""Follows references, breadth first, and remembers the way to each object."""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from time import monotonic
from types import CodeType, ModuleType, TracebackType
from typing import Any, Callable, Iterable, NamedTuple

import torch

from ..census import is_plain
from .paths import UNKNOWN_STEP, as_written, is_a, steps_from
from .roots import Root

SHARED = (ModuleType, type, CodeType)
# A container with more is mostly a data set on the host. It waits until all else is done, and gets these seconds.
LARGE_CONTAINER, LARGE_CONTAINER_SECONDS = 2000, 0.2
MAX_PATH_LENGTH = 200
MAX_OTHER_REFERRERS = 4


def is_on_gpu(thing: Any) -> bool:
    return is_plain(thing) and bool(thing.is_cuda)


class Path(NamedTuple):
    root: Root
    text: str
    # It ends at a traceback, or at its greatest length, and not at the object.
    is_cut: bool = False


class Walk:
    def __init__(self, barred: Iterable[object], deadline: float) -> None:
        """It stops at `deadline`, with what it has by then."""
        self.deadline = deadline
        self.barred = set(map(id, barred))
        # By id, what first referred to an object, and what else does. Each is an object or a `Root`.
        self.referrers: dict[int, Any] = {}
        self.other_referrers: dict[int, list[Any]] = defaultdict(list)
        self.tensors: list[Any] = []
        # These two have been reached, and not entered.
        self.tracebacks: list[Any] = []
        self.large: list[Any] = []
        self.enters_tracebacks = False
        self.steps: dict[int, dict[int, str]] = {}
        self.paths: dict[int, Path] = {}

    def start_from(self, roots: Iterable[Root], may_enter: Callable[[Any], bool] = gc.is_tracked) -> None:
        queue: deque[Any] = deque()
        for root in roots:
            self.reach(root, filter(may_enter, [root.value]), queue)
        self.run(queue, may_enter, self.deadline)

    def enter_tracebacks(self) -> None:
        """They come after every variable, so that they are blamed only for what nothing else holds."""
        self.enters_tracebacks = True
        self.run(deque(self.tracebacks), gc.is_tracked, self.deadline)

    def enter_large_containers(self) -> None:
        self.run(deque(self.large), gc.is_tracked, min(self.deadline, monotonic() + LARGE_CONTAINER_SECONDS), True)

    def run(
        self, queue: deque[Any], may_enter: Callable[[Any], bool], deadline: float, takes_large: bool = False
    ) -> None:
        while queue and monotonic() < deadline:
            thing = queue.popleft()
            if is_a(thing, TracebackType) and not self.enters_tracebacks:
                self.tracebacks.append(thing)
                continue
            # A tensor is tracked, and so is whatever holds one.
            children = list(filter(may_enter, gc.get_referents(thing)))
            if len(children) <= LARGE_CONTAINER or is_on_gpu(children[0]):
                self.reach(thing, children, queue)
            elif not takes_large:
                self.large.append(thing)
            else:
                for start in range(0, len(children), LARGE_CONTAINER):
                    if monotonic() < deadline:
                        self.reach(thing, children[start : start + LARGE_CONTAINER], queue)

    def reach(self, referrer: Any, children: Iterable[Any], queue: deque[Any]) -> None:
        for child in children:
            key = id(child)
            if key in self.referrers:
                others = self.other_referrers[key]
                if len(others) < MAX_OTHER_REFERRERS:
                    others.append(referrer)
            elif key not in self.barred and not issubclass(type(child), SHARED):
                self.referrers[key] = referrer
                queue.append(child)
                if issubclass(type(child), torch.Tensor):
                    self.tensors.append(child)

    def take_tensors(self) -> list[Any]:
        """Those that were reached since the last call."""
        tensors, self.tensors = self.tensors, []
        return tensors

    def has_reached(self, thing: object) -> bool:
        return id(thing) in self.referrers

    def path(self, thing: Any) -> Path:
        way = [thing]
        while id(way[-1]) not in self.paths and type(self.referrers[id(way[-1])]) is not Root:
            way.append(self.referrers[id(way[-1])])
        for each in reversed(way):
            if id(each) not in self.paths:
                self.paths[id(each)] = self.path_through(self.referrers[id(each)], each)
        return self.paths[id(thing)]

    def path_through(self, referrer: Any, thing: Any) -> Path:
        if type(referrer) is Root:
            return Path(referrer, referrer.name, is_cut=is_a(thing, TracebackType))
        before = self.path(referrer)
        if before.is_cut or len(before.text) > MAX_PATH_LENGTH or is_a(thing, TracebackType):
            return before._replace(is_cut=True)
        if id(referrer) not in self.steps:
            self.steps[id(referrer)] = steps_from(referrer)
        return Path(before.root, as_written(before.text + self.steps[id(referrer)].get(id(thing), UNKNOWN_STEP)))

    def other_paths(self, thing: Any) -> list[Path]:
        """Those that join the way to it."""
        paths = []
        while type(thing) is not Root:
            paths += [self.path_through(other, thing) for other in self.other_referrers.get(id(thing), ())]
            thing = self.referrers[id(thing)]
        return paths
