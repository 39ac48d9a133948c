"""Notes what the run cannot be sure of. `dry-run` words each, and picks the user's line from its stack."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from enum import Enum
from threading import main_thread
from types import FrameType
from typing import Iterator

from ..channel import Channel

MAX_STACKS_OF_A_KIND = 200
OWN_CODE = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<vramscope>")


class Kind(Enum):
    """The values are those of `DoubtKind`."""

    # From the stand-in.
    UNMODELLED_CALL = "unmodelled_call"
    BYPASS = "bypass"
    CUDNN = "cudnn"
    CUDNN_RNN = "cudnn_rnn"
    CUFFT = "cufft"
    MANAGED_MEMORY = "managed_memory"
    AUTOTUNING = "autotuning"
    FREE_MEMORY = "free_memory"
    # From values.
    CUSOLVER = "cusolver"
    FLOATS = "floats"
    OUTSIDE_KERNEL = "outside_kernel"
    RANDOM = "random"
    ROUTING = "routing"
    GENERATION = "generation"
    GUESS = "guess"
    GUESSED_SHAPE = "guessed_shape"
    UNSEEN_READ = "unseen_read"
    # From the rest.
    RANKS = "ranks"
    NO_KERNELS = "no_kernels"


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if not frame.f_code.co_filename.startswith(OWN_CODE):
            yield frame
        frame = frame.f_back


def program_frames() -> list[FrameType]:
    """Innermost first. A thread of the backward pass goes on where the main one waits for it."""
    frames = list(frames_from(sys._getframe()))
    if not any(frame.f_code.co_name in ("<module>", "_bootstrap") for frame in frames):
        frames += frames_from(sys._current_frames().get(main_thread().ident or 0))
    # The first frame of a spawned process is Python's own, though it looks like `python -c`.
    return [frame for frame in frames if "spawn_main" not in frame.f_code.co_names or frame.f_back]


def is_inside(*folders: str) -> bool:
    return any(folder in frame.f_code.co_filename for frame in program_frames() for folder in folders)


def is_called_from(folder: str) -> bool:
    """Whether the innermost frame outside `torch` is there."""
    files = (frame.f_code.co_filename for frame in program_frames())
    return folder in next((file for file in files if "/torch/" not in file), "")


class Doubts:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.noted: set[tuple[object, ...]] = set()
        self.counts: Counter[Kind] = Counter()
        # Whether the run is being saved.
        self.is_closed = False

    def note(self, kind: Kind, detail: str = "") -> None:
        frames = [(frame.f_code.co_filename, frame.f_lineno or 0) for frame in program_frames()]
        key = (kind, detail, *frames)
        if key not in self.noted and self.counts[kind] < MAX_STACKS_OF_A_KIND:
            self.noted.add(key)
            self.counts[kind] += 1
            doubt = dict(kind=kind.value, detail=detail, frames=frames)
            self.channel.note("doubt", json.dumps(doubt, ensure_ascii=False))

    def at_stand_in_doubt(self, name: bytes, call: bytes) -> None:
        kind = Kind(name.decode())
        # A program may time its steps too, which decides nothing.
        if kind is Kind.AUTOTUNING and not is_inside("/triton/", "/_inductor/"):
            return
        # So do PyTorch's own questions about free memory, and the recorder's.
        if kind is Kind.FREE_MEMORY and (self.is_closed or not any(map(asks_free_memory, program_frames()[:1]))):
            return
        self.note(kind, call.decode())


def asks_free_memory(frame: FrameType) -> bool:
    is_ours = frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(OWN_CODE)
    return frame.f_code.co_name in ("mem_get_info", "get_memory_info") and not is_ours
