"""Keeps the file of `--live` equal to its text, whatever becomes of the file."""

from __future__ import annotations

from time import monotonic
from typing import Any

from .channel import Channel
from .files import GrowingFile
from .live_text import VERSION, LiveText, dumps

# After a failure, as on a full disk, which the job may need for itself.
RETRY_SECONDS = 30


class LiveFile:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.text = LiveText()
        self.file: GrowingFile | None = None
        self.identity: dict[str, Any] = {}
        # It tells a reader that what it has read no longer leads on to the rest.
        self.rewrites = 0
        self.is_behind = True
        self.retry_at = 0.0

    def set_name(self, path: str, identity: dict[str, Any]) -> None:
        """Both change if the process learns its rank late."""
        if identity != self.identity:
            self.identity, self.is_behind = identity, True
        if not self.file or self.file.wanted != path:
            if self.file:
                self.file.remove()
            self.file, self.is_behind = GrowingFile(self.channel, path), True

    def write(self, line: bytes, is_urgent: bool) -> None:
        """`line` is the one that the text has just gained."""
        assert self.file
        self.is_behind |= self.text.make_room()
        if monotonic() < self.retry_at and not is_urgent:
            return
        try:
            if self.is_behind or not self.file.append(line):
                header = dict(vramscope_live=VERSION, **self.identity, rewrites=self.rewrites)
                self.rewrites += 1
                self.file.rewrite(dumps(header).encode() + b"\n", self.text.lines())
            self.is_behind, self.retry_at = False, 0.0
        except OSError as error:
            self.is_behind, self.retry_at = True, monotonic() + RETRY_SECONDS
            self.channel.fail(f"for a time the live file could not be written: {error.strerror}")
