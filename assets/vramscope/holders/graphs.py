"""Autograd's graphs, which hold tensors where Python's references do not show."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from time import monotonic
from typing import Any, Iterator

import torch

from ..census import owner_of_graph
from .paths import is_a

SAMPLED_WEIGHTS = 8
# The start of a node's name, and what the trace's reader calls that operation.
OPERATIONS = dict(Softmax="softmax", SafeSoftmax="softmax", Bmm="matmul", Baddbmm="matmul")


class Graphs:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        # Each node comes after those that it leads to, and has them beside it.
        self.nodes: dict[Any, list[Any]] = {}
        self.entered: set[Any] = set()
        self.saved_names: dict[type, list[str]] = {}

    def new_nodes(self, tensor: Any) -> Iterator[Any]:
        waiting: list[tuple[Any, list[Any] | None]] = [(owner_of_graph(tensor).grad_fn, None)]
        while waiting and monotonic() < self.deadline:
            node, following = waiting.pop()
            if following is not None:
                self.nodes[node] = following
                yield node
            elif node is not None and node not in self.entered:
                self.entered.add(node)
                following = []
                with suppress(RuntimeError):
                    following = [each for each, _ in node.next_functions if each is not None]
                waiting += [(node, following), *((each, None) for each in following)]

    def saved_by(self, node: Any) -> Iterator[Any]:
        """`_saved_x` would run the unpack hooks, and so recompute a checkpoint. An older PyTorch has no `data`."""
        kind = type(node)
        if kind not in self.saved_names:
            self.saved_names[kind] = [name for name in dir(kind) if name.startswith("_raw_saved_")]
        for name in self.saved_names[kind]:
            # It raises once the backward pass has freed it.
            with suppress(RuntimeError):
                saved = getattr(node, name)
                for each in saved if type(saved) is tuple else [saved]:
                    data = getattr(each, "data", None)
                    if is_a(data, torch.Tensor):
                        yield data

    def needed(self, stepped: set[int]) -> set[Any]:
        """The nodes that lead to a stepped weight, or to a leaf that is no weight, such as an adversarial input."""
        needed = set()
        for node, following in self.nodes.items():
            leaf = node.variable if type(node).__name__ == "AccumulateGrad" else None
            is_wanted = leaf is not None and (id(leaf) in stepped or type(leaf) is not torch.nn.Parameter)
            if is_wanted or any(each in needed for each in following):
                needed.add(node)
        return needed

    def calls_of_a_weight(self) -> int:
        """How often the usual weight has been used. That tells many passes of a model from one pass in many pieces."""
        uses = Counter(each for following in self.nodes.values() for each in following)
        calls = {node: uses[node] for node in self.nodes if type(node).__name__ == "AccumulateGrad"}
        for node, following in self.nodes.items():
            # Autocast casts a weight once, and uses that copy.
            if type(node).__name__.startswith("ToCopy") and following and following[0] in calls:
                calls[following[0]] = max(calls[following[0]], uses[node])
        return sorted(calls.values())[len(calls) // 2] if calls else 0

    def chained_calls(self) -> int:
        """How often one weight is used along one path. That tells a recurrence from a sum of separate passes."""
        weights = [node for node in self.nodes if type(node).__name__ == "AccumulateGrad"]
        longest = 0
        for weight in weights[:: len(weights) // SAMPLED_WEIGHTS + 1]:
            # With its transposes and casts.
            forms, calls = {weight}, {weight: 0}
            for node, following in self.nodes.items() if monotonic() < self.deadline else ():
                if len(following) == 1 and following[0] in forms:
                    forms.add(node)
                else:
                    is_call = any(each in forms for each in following)
                    calls[node] = max((calls.get(each, 0) for each in following), default=0) + is_call
            longest = max(longest, *calls.values())
        return longest

    def shapes(self) -> set[tuple[tuple[int, ...], str | None]]:
        """Of the results of each operation that attention is made of."""
        shapes: set[tuple[tuple[int, ...], str | None]] = set()
        for node in self.nodes:
            operation = OPERATIONS.get(type(node).__name__.partition("Backward")[0])
            if operation:
                shapes.update((shape, operation) for shape in result_shapes(node))
        return shapes


def result_shapes(node: Any) -> list[tuple[int, ...]]:
    """They are also those of the gradients that it is given."""
    try:
        shapes = [tuple(each.shape) for each in getattr(node, "_input_metadata", ())]
    except RuntimeError:
        return []
    return [shape for shape in shapes if all(type(length) is int for length in shape)]
