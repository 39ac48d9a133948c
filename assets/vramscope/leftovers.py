"""What failed cells have allocated and still hold, and through what."""

from __future__ import annotations

from collections import Counter

from .allocator import Part
from .events import Entry
from .recorder import Recorder
from .totals import tail


class FailedCell:
    def __init__(self, name: str, began: list[int], ended: list[int], live: int) -> None:
        self.name = name
        # By GPU, how many events came before it, and before the next cell.
        self.began, self.ended = began, ended
        # At its OOM.
        self.live = live
        self.is_told_of = False


class Leftovers:
    def __init__(self) -> None:
        self.in_traceback = self.in_garbage = 0
        # By the name that each path starts with. A model's own tensors are left out, since they are meant to stay.
        self.in_variables: Counter[str] = Counter()

    def add(self, tensor: Entry, holder: Entry) -> None:
        if holder["kind"] == "traceback":
            self.in_traceback += tensor["size"]
        elif holder["kind"] == "garbage":
            self.in_garbage += tensor["size"]
        elif not tensor["role"]:
            self.in_variables[holder["path"].partition(".")[0].partition("[")[0]] += tensor["size"]


def addresses(events: list[Entry]) -> set[int]:
    return {event["addr"] for event in events if event["action"] == "alloc"}


def leftovers(cells: list[FailedCell], recorder: Recorder) -> list[Leftovers]:
    """For each cell, as far as can be told. The worker runs it."""
    searches = recorder.searches.search_between_cells(recorder.packages)
    traces, now = recorder.history.snapshot(Part.EVENTS)["device_traces"], recorder.process.totals.events()
    found = [Leftovers() for _ in cells]
    for cell, left in zip(cells, found):
        for device, search in searches.items():
            later = tail(traces[device], now[device] - cell.ended[device])
            since = tail(traces[device], now[device] - cell.began[device])
            made_later, made_since = addresses(later.events), addresses(since.events)
            for tensor in search["tensors"] if later.is_whole else []:
                holder = search["holders"][tensor["holder"]]
                # A long cell's first events are gone. What only a traceback holds is still taken for its.
                is_its = tensor["address"] in made_since or (not since.is_whole and holder["kind"] == "traceback")
                if is_its and tensor["address"] not in made_later:
                    left.add(tensor, holder)
    return found
