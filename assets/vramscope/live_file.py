"""Keeps the file of `--live` equal to its text, whatever becomes of the file."""

from __future__ import annotations

from time import monotonic
from typing import Any

from .channel import Channel
from .events import dumps
from .files import GrowingFile
from .live_text import VERSION, LiveText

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
        self.needs_rewrite = True
        self.retry_at = 0.0

    def set_name(self, path: str, identity: dict[str, Any]) -> None:
        """Both change if the process learns its rank late."""
        if identity != self.identity:
            self.identity, self.needs_rewrite = identity, True
        if not self.file or self.file.wanted != path:
            if self.file:
                self.file.remove()
            self.file, self.needs_rewrite = GrowingFile(self.channel, path), True

    def write(self, line: bytes, is_urgent: bool) -> None:
        """`line` is the one that the text has just gained."""
        assert self.file
        self.needs_rewrite |= self.text.make_room()
        if monotonic() < self.retry_at and not is_urgent:
            return
        try:
            if self.needs_rewrite or not self.file.append(line):
                header = dict(vramscope_live=VERSION, **self.identity, rewrites=self.rewrites)
                self.rewrites += 1
                self.file.rewrite(dumps(header).encode() + b"\n", self.text.lines())
            self.needs_rewrite, self.retry_at = False, 0.0
        except OSError as error:
            # A folder that is gone is not made again, since the job may be about to do that. Trying costs nothing.
            wait = 0 if isinstance(error, FileNotFoundError) else RETRY_SECONDS
            self.needs_rewrite, self.retry_at = True, monotonic() + wait
            self.channel.fail(f"for a time the live file could not be written: {error.strerror}")
