"""When to search for holders, and what is kept of each search until a snapshot is saved.

A search is made at an OOM, or where a dry run fills its card, and at the end. Another comes just before the first
backward pass, while the loss's graph is whole and every function still has its variables. It is repeated after the
first step, which shows what a step writes to, and for each new optimizer, as in a sweep.
"""

from __future__ import annotations

import pickle
from time import monotonic
from types import TracebackType
from typing import Any, Callable

import torch

from .. import census
from ..allocator import Part
from ..compiled import hide_from_dynamo, is_compiling
from ..events import Entry
from ..history import History
from ..interpreter import job_paused
from ..steps import Steps
from . import garbage
from .findings import Findings
from .roots import Roots, frames_of, running_frames
from .search import WALK_SECONDS, Search

MAX_BACKWARD_SEARCHES = 4
# A search for a batch size catches dozens of OOMs. After these, only one that is saved at once is searched.
OOMS_ALWAYS_SEARCHED = 2


def before_next_backward(action: Callable[[], None]) -> None:
    """It hooks a helper that `backward` and `grad` call, and which returns at once. So no frame of ours is in a
    traceback or in an allocation's stack, and the public functions stay as they are.
    """
    helper = torch.autograd._tensor_or_tensors_to_tuple
    if hasattr(helper, "is_watched"):
        return

    def watched(*args: object, **kwargs: object) -> Any:
        if torch.autograd._tensor_or_tensors_to_tuple is watched and not is_compiling():
            torch.autograd._tensor_or_tensors_to_tuple = helper
            action()
        return helper(*args, **kwargs)

    vars(watched)["is_watched"] = True
    hide_from_dynamo(watched)
    torch.autograd._tensor_or_tensors_to_tuple = watched


class Searches:
    def __init__(self, history: History, steps: Steps) -> None:
        self.history = history
        self.steps = steps
        # Each is pickled, by GPU. Bytes are of no concern to the program's collector.
        self.on_the_way: list[bytes] = []
        self.at_ooms: dict[int, bytes] = {}
        self.at_end: bytes | None = None
        self.backward_tries = self.ooms = 0

    def wants_backward(self) -> bool:
        return self.backward_tries < MAX_BACKWARD_SEARCHES

    def wants_oom(self, is_save_due: bool) -> bool:
        return self.ooms < OOMS_ALWAYS_SEARCHED or is_save_due

    def search_before_backward(self, packages: list[str]) -> None:
        self.backward_tries += 1
        # What an earlier step or optimizer has left may be garbage.
        found = self.search("backward", packages, with_garbage=self.backward_tries > 1)
        self.on_the_way += [found] if found else []

    def search_full_card(self, packages: list[str]) -> None:
        found = self.search("full", packages, with_garbage=True)
        self.on_the_way += [found] if found else []

    def search_at_oom(self, device: int, packages: list[str], gradients: list[tuple[int, ...]]) -> None:
        """`gradients` has the shapes of those that the failing node of a backward pass was given."""
        self.ooms += 1
        found = self.search("oom", packages, with_garbage=True, more_shapes=gradients)
        if found:
            self.at_ooms[device] = found

    def search_at_end(self, packages: list[str], fatal: TracebackType | None) -> None:
        """What is garbage by now may have been in use all along. The frames of a `fatal` error count as running."""
        self.at_end = self.search("end", packages, with_garbage=False, fatal=fatal)

    def search_between_cells(self, packages: list[str]) -> dict[int, Entry]:
        found = self.search("end", packages, with_garbage=True)
        return pickle.loads(found) if found else {}

    def search(
        self,
        moment: str,
        packages: list[str],
        with_garbage: bool,
        more_shapes: list[tuple[int, ...]] | None = None,
        fatal: TracebackType | None = None,
    ) -> bytes | None:
        seconds = census.expected_seconds() + WALK_SECONDS + (garbage.expected_seconds() if with_garbage else 0)
        with self.history.lock, job_paused(seconds) as deadline, torch._C.DisableTorchFunction():
            if monotonic() > deadline:
                return None
            roots = Roots(running_frames() + frames_of(fatal), packages)
            try:
                return pickle.dumps(self.findings(moment, roots, with_garbage, more_shapes or [], deadline))
            except census.OutOfTime:
                return None
            finally:
                # It has the program's frames, and must be gone before the program's threads run again.
                del roots

    def findings(
        self, moment: str, roots: Roots, with_garbage: bool, more_shapes: list[tuple[int, ...]], deadline: float
    ) -> dict[int, Entry]:
        counters = self.history.allocator.counters()
        search = Search(roots, deadline)
        search.follow_variables()
        devices = [device for device, each in enumerate(counters) if each.reserved or moment == "oom"]
        if with_garbage:
            search.follow_garbage(sum(torch.cuda.memory_allocated(device) for device in devices))
        if moment in ("oom", "full"):
            search.follow_the_rest()
        findings = Findings(search, more_shapes)
        is_eval = findings.models.is_in_eval_mode(self.steps.optimizer(), roots.outermost_self(torch.nn.Module))
        shared = dict(
            moment=moment,
            step=self.steps.count(),
            is_in_eval_mode=is_eval,
            has_optimizer=bool(findings.census.optimizers),
        )
        by_device = {each: dict(findings.of_device(each), **shared, allocs=counters[each].allocs) for each in devices}
        if moment == "backward":
            self.add_stacks(by_device)
        return by_device

    def add_stacks(self, by_device: dict[int, Entry]) -> None:
        """By the end the history may have lost those events, and what was learnt still holds for their stacks."""
        stacks = {}
        for segment in self.history.allocator.snapshot(Part.HEAP)["segments"]:
            address = segment["address"]
            for block in segment["blocks"]:
                stacks[segment["device"], block.get("address", address)] = block.get("frames")
                address += block["size"]
        for device, found in by_device.items():
            for tensor in found["tensors"]:
                tensor["frames"] = stacks.get((device, tensor["address"]))

    def of_device(self, device: int, allocs: int) -> list[Entry]:
        """In order. Each says how many allocations came after it, which places it in a trace that ends at `allocs`."""
        kept = [*self.on_the_way, self.at_ooms.get(device), self.at_end]
        searches = [found for each in kept if each for found in [pickle.loads(each).get(device)] if found]
        for found in searches:
            found["later_allocs"] = allocs - found.pop("allocs")
        return searches
