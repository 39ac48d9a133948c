"""A search as plain data, with what the modules and optimizers add."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple

from ..census import Census, gradient_of
from ..events import Entry
from .models import MAX_SHAPES, Models
from .paths import UNKNOWN_STEP, container
from .roots import Root
from .search import MAX_ALIASES, Search, Storage, place_of
from .walk import Path


class Holder(NamedTuple):
    path: str
    function: str | None
    is_users: bool
    # "variable", "traceback", "garbage" or "unnamed".
    kind: str


class Findings:
    def __init__(self, search: Search, more_shapes: list[tuple[int, ...]]) -> None:
        self.search, self.walk = search, search.walk
        self.shapes = search.graphs.shapes() | {(shape, None) for shape in more_shapes}
        self.census = Census(search.deadline)
        self.models = Models(self.census, search.walk)
        self.roles: dict[tuple[int, int], str] = {}
        for role, _, tensor in self.census.tensors():
            storage = self.census.storage(tensor)
            if storage:
                self.roles.setdefault(storage[:2], role)
        self.unstepped = {id(weight): weight for weight in self.models.unstepped()}
        self.needed = search.graphs.needed(set(self.models.stepped)) if self.unstepped else None
        gradients = [place_of(gradient_of(each)) for each in self.unstepped.values() if each.grad is not None]
        self.needless_gradients = {place[:2] for place in gradients if place}

    def of_device(self, device: int) -> Entry:
        # Each has its index, and its largest storage.
        holders: dict[Holder, tuple[int, Storage]] = {}
        tensors = []
        seen = set(self.shapes)
        for place, storage in self.search.storages.items():
            self.census.check_time()
            if place[0] == device:
                holder = self.holder(storage, self.roles.get(place))
                index, largest = holders.get(holder, (len(holders), storage))
                holders[holder] = index, storage if storage.size > largest.size else largest
                tensors.append(dict(self.tensor(place, storage), holder=index))
                seen.update((shape, None) for shape in storage.shapes if place not in self.roles)
        shapes = sorted(seen, key=lambda each: each[1] is None)
        return dict(
            holders=[
                dict(each._asdict(), aliases=self.aliases(each, largest)) for each, (_, largest) in holders.items()
            ],
            tensors=tensors,
            shapes=[dict(shape=list(shape), operation=operation) for shape, operation in shapes[:MAX_SHAPES]],
            weights=self.models.shapes(),
            calls_of_a_weight=self.search.graphs.calls_of_a_weight(),
            chained_calls=self.search.graphs.chained_calls(),
            unstepped_writes=sum(each._version for each in self.unstepped.values()),
            unfrozen=self.models.common_module(self.unfrozen_weights()),
        )

    def unfrozen_weights(self) -> list[Any]:
        """Of those that no optimizer steps, the ones that have run. A moving average never gets a gradient."""
        in_graphs = {id(node.variable) for node in self.search.graphs.nodes if type(node).__name__ == "AccumulateGrad"}
        return [weight for key, weight in self.unstepped.items() if key in in_graphs or weight.grad is not None]

    def holder(self, storage: Storage, role: str | None) -> Holder:
        path = self.walk.path(storage.source)
        if storage.kind in ("garbage", "unnamed"):
            return Holder(path.root.name, None, True, storage.kind)
        module = self.models.path_of_module(storage.source) if role else None
        if module and not module.is_cut:
            path, text = module, module.text + (".*.grad" if storage.suffix == ".grad" else "")
        elif role == "optimizer" and ".state[" in path.text:
            text = path.text.partition(".state[")[0] + ".state"
        else:
            text = container(path.text + storage.suffix if not path.is_cut else path.text)
        return Holder(text, path.root.function, path.root.is_users, storage.kind)

    def tensor(self, place: tuple[int, int], storage: Storage) -> Entry:
        path, widest = self.walk.path(storage.source), storage.widest
        nodes, needed = storage.saving_nodes, self.needed
        is_saved_in_vain = needed is not None and bool(nodes) and not any(node in needed for node in nodes)
        return dict(
            address=place[1],
            size=storage.size,
            name=path.text if path.is_cut else path.text + storage.suffix,
            shape=list(widest.shape),
            dtype=str(widest.dtype).rpartition(".")[2],
            item_size=widest.element_size(),
            seen=min(storage.seen, storage.size),
            version=0 if widest.is_inference() else widest._version,
            role=self.roles.get(place),
            is_saved=bool(nodes),
            is_needless=place in self.needless_gradients or (is_saved_in_vain and place not in self.roles),
        )

    def aliases(self, holder: Holder, storage: Storage) -> list[str]:
        """The user's other names for it, which would keep it after a `del`."""
        if holder.kind != "variable" or (place_of(storage.widest) or ())[:2] in self.roles:
            return []
        paths = self.walk.other_paths(storage.source) + [self.walk.path(each) for each in storage.other_sources]
        return other_names(paths, self.walk.path(storage.source).root)[:MAX_ALIASES]


def other_names(paths: Iterable[Path], own: Root) -> list[str]:
    """An argument of an inner function is only the same name again."""
    by_root: dict[str, str] = {}
    for root, text, is_cut in paths:
        is_in_scope = root.is_users and root.function in (None, own.function)
        is_spelt = not is_cut and UNKNOWN_STEP not in text
        if is_in_scope and is_spelt and root.name != own.name and not root.name.startswith("<"):
            by_root.setdefault(root.name, container(text))
    return list(by_root.values())
