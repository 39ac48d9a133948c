"""A share of the job's time, which can be saved up a little, and overdrawn."""

from __future__ import annotations

from contextlib import contextmanager
from time import monotonic
from typing import Callable, Iterator


class Allowance:
    def __init__(self, share: float, max_saved: float, clock: Callable[[], float]) -> None:
        """`clock` is what the work is timed by."""
        self.clock = clock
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
        balance, began, before = self.balance(), monotonic(), self.clock()
        try:
            yield
        finally:
            self.saved = balance - (self.clock() - before)
            self.spent_at = began
