"""Keeps PyTorch 2.11 from losing an exception while it records.

For each event of a backward pass, it looks in the running node's metadata for a stack of the forward pass. If there is
none and an exception is on its way, it clears that, and the program gets a `SystemError`. An empty stack prevents this.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from .compiled import hide_from_dynamo
from .imports import after_import


def is_affected() -> bool:
    return str(torch.__version__).startswith("2.11.")


def protect_running_node() -> None:
    node = torch._C._current_autograd_node() if is_affected() else None
    if node is not None:
        node.metadata.setdefault("traceback_", [])


class ProtectedMethod:
    """It acts as the method is looked up, and so adds no frame to a traceback or to an allocation's stack."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        protect_running_node()
        return self.function.__get__(instance, owner)


def protect_backward_passes() -> None:
    """A custom `backward` may raise, and each recomputation of a checkpoint ends with an exception."""
    if is_affected():
        node = torch.autograd.function.BackwardCFunction
        hide_from_dynamo(ProtectedMethod.__get__)
        node.apply = ProtectedMethod(node.apply)
        after_import("torch.utils.checkpoint", protect_recomputations)


def protect_recomputations(checkpoint: Any) -> None:
    create = checkpoint._recomputation_hook.__init__

    @functools.wraps(create)
    def protect_and_create(*args: object, **kwargs: object) -> None:
        protect_running_node()
        create(*args, **kwargs)

    hide_from_dynamo(protect_and_create)
    checkpoint._recomputation_hook.__init__ = protect_and_create
