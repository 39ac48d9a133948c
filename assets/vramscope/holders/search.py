"""One search for the holder of each storage on a GPU."""

from __future__ import annotations

from time import monotonic
from typing import Any

import torch

from ..census import gradient_of, instances_of, is_plain, local_shard
from . import garbage
from .graphs import Graphs
from .paths import is_a
from .roots import Root, Roots, exceptions
from .walk import Walk, is_on_gpu

MIN_STORAGE = 64 << 10
MAX_STORAGES = 20_000
MAX_ALIASES = 3
PLAIN_PACKAGES = ("builtins", "collections", "functools", "torch")
# For the references, and as many for the graphs. What has not been reached by then has no holder.
WALK_SECONDS = 1.0


class Storage:
    def __init__(self, size: int, kind: str, source: Any, suffix: str) -> None:
        """The first way to it counts: the tensor `source`, and then `suffix`."""
        self.size, self.kind, self.source, self.suffix = size, kind, source, suffix
        # The tensor that sees most of it, and what they all see.
        self.widest: Any = None
        self.widest_bytes = self.seen = 0
        self.shapes: set[tuple[int, ...]] = set()
        self.other_sources: list[Any] = []
        self.saving_nodes: list[Any] = []


def place_of(tensor: Any) -> tuple[int, int, int] | None:
    """Its GPU, and its storage's address and size."""
    try:
        if not is_plain(tensor) or tensor._python_dispatch or not tensor.is_cuda or tensor.is_nested:
            return None
        storage = tensor.untyped_storage()
        size = storage.nbytes()
        return (tensor.device.index, storage.data_ptr(), size) if size >= MIN_STORAGE else None
    except (RuntimeError, NotImplementedError):
        return None


class Search:
    def __init__(self, roots: Roots, deadline: float) -> None:
        """The program's threads run again at `deadline`."""
        self.roots = roots
        self.deadline = deadline
        self.walk = Walk(roots.scopes(), min(deadline, monotonic() + WALK_SECONDS))
        self.graphs = Graphs(min(deadline, monotonic() + 2 * WALK_SECONDS))
        # By GPU and address.
        self.storages: dict[tuple[int, int], Storage] = {}

    def follow_variables(self) -> None:
        for group in self.roots.named():
            self.walk.start_from(group)
        self.walk.enter_large_containers()
        self.note_reached("variable")
        self.walk.start_from(exceptions())
        self.walk.enter_tracebacks()
        self.note_reached("traceback")

    def follow_garbage(self, live_bytes: int) -> None:
        """It is slow, so it is done only if a tenth of what is live is in tensors that no variable reaches."""
        has_room = len(self.storages) < MAX_STORAGES and monotonic() + garbage.expected_seconds() < self.deadline
        if not has_room or 10 * self.unreached_bytes() <= live_bytes:
            return
        dead = sorted(garbage.garbage(), key=self.how_anonymous)
        ids = set(map(id, dead))
        self.walk.deadline = self.graphs.deadline = min(self.deadline, monotonic() + WALK_SECONDS)
        for thing in dead:
            if not self.walk.has_reached(thing):
                # A tensor seems alive to the collector while C++ refers to it too, as a graph does to a weight.
                root = Root(f"<garbage {type(thing).__name__}>", thing)
                self.walk.start_from([root], lambda each: id(each) in ids or is_a(each, torch.Tensor))
        self.note_reached("garbage")

    def follow_the_rest(self) -> None:
        """An operand has no name, nor has the list of a running comprehension. Their shapes and graphs still tell."""
        unreached = [each for each in instances_of(torch.Tensor) if not self.walk.has_reached(each)]
        places = zip(unreached, map(place_of, unreached))
        roots = [Root("<unnamed>", each) for each, place in places if place and place[:2] not in self.storages]
        self.walk.start_from(roots[:MAX_STORAGES], lambda each: is_a(each, torch.Tensor))
        self.note_reached("unnamed")

    def how_anonymous(self, thing: object) -> int:
        """Garbage is named after a class: the user's, or else a library's, or else one of Python's own."""
        module = str(vars(type(thing)).get("__module__", "builtins"))
        if module == "__main__" or self.roots.is_users(self.roots.modules.get(module, {}).get("__file__")):
            return 0
        return 3 if is_a(thing, torch.Tensor) else 2 if module.partition(".")[0] in PLAIN_PACKAGES else 1

    def unreached_bytes(self) -> int:
        places = {place_of(tensor) for tensor in instances_of(torch.Tensor) if not self.walk.has_reached(tensor)}
        return sum(place[2] for place in places if place and place[:2] not in self.storages)

    def note_reached(self, kind: str) -> None:
        reached = self.walk.take_tensors()
        on_gpu = [tensor for tensor in reached if is_on_gpu(tensor)]
        for tensor in on_gpu:
            self.note(tensor, kind, tensor, "")
            self.note(gradient_of(tensor), kind, tensor, ".grad")
        # What `.cpu()` gives still holds its graph, which is on the GPU.
        on_host = [tensor for tensor in reached if is_plain(tensor) and tensor.requires_grad and not tensor.is_cuda]
        for tensor in on_gpu + on_host:
            for node in self.graphs.new_nodes(tensor):
                for saved in self.graphs.saved_by(node):
                    storage = self.note(saved, kind, tensor, ".grad_fn")
                    if storage:
                        storage.saving_nodes.append(node)

    def note(self, tensor: Any, kind: str, source: Any, suffix: str) -> Storage | None:
        tensor = local_shard(tensor) if is_plain(tensor) else None
        place = place_of(tensor) if monotonic() < self.deadline else None
        if not place or (place[:2] not in self.storages and len(self.storages) >= MAX_STORAGES):
            return None
        storage = self.storages.setdefault(place[:2], Storage(place[2], kind, source, suffix))
        if source is not storage.source and not suffix and len(storage.other_sources) < MAX_ALIASES:
            storage.other_sources.append(source)
        size = tensor.numel() * tensor.element_size()
        storage.seen += size
        if storage.widest is None or size > storage.widest_bytes:
            storage.widest, storage.widest_bytes = tensor, size
        storage.shapes.add(tuple(tensor.shape))
        return storage
