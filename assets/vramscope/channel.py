"""What `vramscope record` asks of the hook, through the environment, and what it is told, through small files."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Options:
    def __init__(self, output: str | None, max_events: int, run: int) -> None:
        """`run` is when the job started, in milliseconds. It tells this run's files from another's."""
        self.output = output
        self.max_events = max_events
        self.run = run
        # A file that is newer than this, in seconds, is of a run beside this one.
        self.began = run / 1000
        # The one process that has asked for this itself. It is None under `vramscope record`, which asks for all.
        self.own_pid: int | None = None
        # These two are 0 if they are not wanted.
        self.iterations = 0
        self.live_share = 0.0
        self.has_overlays = self.is_dry_run = self.takes_other_guess = False
        self.supervisor = 0

    @staticmethod
    def from_environment() -> Options:
        """Read as Python starts, since a program may change its environment."""
        given = os.environ
        options = Options(given["VRAMSCOPE_OUT"], int(given["VRAMSCOPE_MAX_EVENTS"]), int(given["VRAMSCOPE_RUN"]))
        options.iterations = int(given["VRAMSCOPE_ITERATIONS"])
        options.live_share = float(given["VRAMSCOPE_LIVE_SHARE"])
        options.has_overlays = "VRAMSCOPE_OVERLAYS" in given
        options.is_dry_run = "VRAMSCOPE_DRY_RUN" in given
        options.supervisor = int(given.get("VRAMSCOPE_PID", 0))
        options.takes_other_guess = "VRAMSCOPE_OTHER_GUESS" in given
        return options


class Channel:
    """The folder may be gone, since a job can outlive `record`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.failures: set[str] = set()

    def is_open(self) -> bool:
        return os.path.isdir(self.folder)

    def is_asked_to_stop(self) -> bool:
        return os.path.exists(os.path.join(self.folder, "stop"))

    def note(self, kind: str, text: str = "") -> None:
        try:
            with open(os.path.join(self.folder, f"{kind}.{os.getpid()}"), "ab", buffering=0) as notes:
                notes.write(os.fsencode(text) + b"\0")
        except OSError:
            pass

    def fail(self, text: str) -> None:
        if text not in self.failures:
            self.failures.add(text)
            self.note("failed", text)

    def attempt(self, action: Callable[[], object]) -> None:
        """An exception of ours must never reach the program."""
        try:
            action()
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error}")

    def is_first_with(self, name: str) -> bool:
        """Whether no process of this run has asked for that name before."""
        try:
            os.close(os.open(os.path.join(self.folder, f"claim.{name}"), os.O_CREAT | os.O_EXCL))
        except OSError as error:
            return not isinstance(error, FileExistsError)
        return True
