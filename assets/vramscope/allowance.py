"""A share of the job's time, which can be saved up a little, and overdrawn."""

from __future__ import annotations

from contextlib import contextmanager
from time import monotonic, thread_time
from typing import Iterator


class Allowance:
    def __init__(self, share: float, max_saved: float) -> None:
        self.share = share
        self.max_saved = max_saved
        self.saved = max_saved
        self.spent_at = monotonic()

    def earned(self) -> float:
        """Seconds, since it was last spent."""
        return self.share * (monotonic() - self.spent_at)

    def balance(self) -> float:
        return min(self.saved + self.earned(), self.max_saved)

    def covers(self, seconds: float) -> bool:
        """While it is overdrawn, it covers what takes it no deeper."""
        return seconds <= max(self.balance(), self.earned())

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Only this thread's own time counts, since the job runs on while it waits for a disk."""
        balance, began, before = self.balance(), monotonic(), thread_time()
        try:
            yield
        finally:
            self.saved = balance - (thread_time() - before)
            self.spent_at = began
