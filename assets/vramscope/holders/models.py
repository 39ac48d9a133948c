"""What the program's modules and optimizers add to a search."""

from __future__ import annotations

import os
from typing import Any

import torch

from ..census import Census, is_plain, members
from .walk import Path, Walk

MAX_SHAPES = 1024


class Models:
    def __init__(self, census: Census, walk: Walk) -> None:
        self.census = census
        self.walk = walk
        # By the id of each weight, its outermost module and its name there.
        self.homes: dict[int, tuple[Any, str]] = {}
        for root, name, weight in census.weights_by_module():
            is_better = id(weight) not in self.homes or not walk.has_reached(self.homes[id(weight)][0])
            if is_better:
                self.homes[id(weight)] = root, name
        self.stepped = {id(weight): weight for each in census.optimizers for weight in weights_of(each)}

    def path_of_module(self, weight: Any) -> Path | None:
        root, _ = self.homes.get(id(weight), (None, ""))
        return self.walk.path(root) if root is not None and self.walk.has_reached(root) else None

    def are_steps_plain(self) -> bool:
        """Not if an optimizer steps shards or copies, since a graph then leads to other tensors than those."""
        return bool(self.stepped) and all(
            type(weight) is torch.nn.Parameter and key in self.homes and "_fsdp_flattened" not in vars(weight)
            for key, weight in self.stepped.items()
        )

    def unstepped(self) -> list[Any]:
        """The weights that take gradients which no optimizer uses."""
        weights = self.census.parameters if self.are_steps_plain() else []
        return [
            weight for weight in weights if id(weight) not in self.stepped and is_plain(weight) and weight.requires_grad
        ]

    def common_module(self, weights: list[Any]) -> str | None:
        """The innermost that has all of these, or as many as one outermost module has."""
        names: dict[str, list[list[str]]] = {}
        for weight in weights:
            path = self.path_of_module(weight)
            if path and not path.is_cut:
                names.setdefault(path.text, []).append(self.homes[id(weight)][1].split(".")[:-1])
        if not names:
            return None
        root = max(names, key=lambda each: len(names[each]))
        shared = os.path.commonprefix(names[root])
        return root + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in shared)

    def is_in_eval_mode(self, optimizer: Any, running: Any) -> bool | None:
        """A teacher is in that mode all through training, so the model that is stepped comes first."""
        stepped = set(map(id, weights_of(optimizer))) if optimizer is not None else set()
        owners = [module for module in self.census.modules if members(module, "_parameters")]
        trained = [each for each in owners if any(id(weight) in stepped for _, weight in members(each, "_parameters"))]
        asked = trained or ([running] if running is not None else owners)
        return not any(vars(module).get("training") is True for module in asked) if asked else None

    def shapes(self) -> list[dict[str, Any]]:
        """Of the weights, wherever they are. A checkpoint may be on the GPU before its model is."""
        weights = [each for each in self.census.parameters if is_plain(each) and not each.is_nested]
        is_parameter = set(map(id, weights))
        last_matrices = {}
        for root, _, weight in self.census.weights_by_module():
            if id(weight) in is_parameter and weight.dim() == 2:
                last_matrices[id(root)] = id(weight)
        last = set(last_matrices.values())
        is_outer: dict[tuple[int, ...], bool] = {}
        for weight in weights:
            self.census.check_time()
            name = self.homes.get(id(weight), (None, ""))[1]
            is_in_layer = id(weight) not in last and any(part.isdigit() for part in name.split("."))
            is_outer[tuple(weight.shape)] = is_outer.get(tuple(weight.shape), False) or not is_in_layer
        return [dict(shape=list(shape), is_outer=outer) for shape, outer in is_outer.items()][:MAX_SHAPES]


def weights_of(optimizer: Any) -> list[Any]:
    return [weight for group in vars(optimizer).get("param_groups", []) for weight in group["params"]]
