"""Keeps PyTorch 2.11 from losing an exception while it records.

For each event of a backward pass, it looks in the running node's metadata for a stack of the forward pass. If there is
none and an exception is on its way, it clears that, and the program gets a `SystemError`. An empty stack prevents this.
Python 3.13 looks it up in a way that does no harm.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, Callable, Sequence

import torch

from .channel import Channel
from .compiled import hide_from_dynamo
from .imports import after_import


def is_affected() -> bool:
    return str(torch.__version__).startswith("2.11.") and sys.version_info < (3, 13)


def protect_running_node() -> None:
    node = torch._C._current_autograd_node() if is_affected() else None
    if node is not None:
        node.metadata.setdefault("traceback_", [])


def protect_graph(outputs: Sequence[Any]) -> None:
    """Each output is a tensor or an edge. Any node may have a hook that raises, and nothing shows which."""
    with torch._C.DisableTorchFunction():
        waiting = [each.grad_fn if isinstance(each, torch.Tensor) else each.node for each in outputs]
    seen = {None}
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            node.metadata.setdefault("traceback_", [])
            for following, _ in node.next_functions:
                waiting.append(following)


def before_each_pass(action: Callable[[Sequence[Any]], None]) -> None:
    """A pass first asks for a log's level, which returns at once. So no frame of ours is in a traceback or a stack."""
    graph = torch.autograd.graph
    level = graph.log.getEffectiveLevel

    def act_and_give_level() -> Any:
        caller = sys._getframe(1)
        if caller.f_code.co_name == "_engine_run_backward":
            action(caller.f_locals["t_outputs"])
        return level()

    hide_from_dynamo(act_and_give_level)
    graph.log.getEffectiveLevel = act_and_give_level


class ProtectedMethod:
    """It acts as the method is looked up, and so adds no frame to a traceback or to an allocation's stack."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        protect_running_node()
        return self.function.__get__(instance, owner)


def protect_backward_passes(channel: Channel, is_recording: Callable[[], bool]) -> None:
    if not is_affected():
        return

    def protect(outputs: Sequence[Any]) -> None:
        if is_recording():
            channel.attempt(lambda: protect_graph(outputs))

    before_each_pass(protect)
    # A pipeline may call the engine itself, and its graph is then not seen. A custom `backward` may still raise, and
    # each recomputation of a checkpoint ends with an exception.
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
