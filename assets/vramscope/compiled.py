"""Keeps the recorder out of `torch.compile`, whose Dynamo traces any Python that it meets, hooks included."""

from __future__ import annotations

import functools
import itertools
from contextlib import ExitStack
from typing import Any, Callable

import torch

from .channel import Channel
from .imports import after_import

# It is given a number for the compiled function, and gives what to call when that returns.
Enter = Callable[[int], Callable[[], None]]
# Dynamo takes this for True in the code that it traces.
is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def around_compiled_calls(channel: Channel, enter: Enter) -> None:
    after_import("torch._dynamo.eval_frame", lambda module: channel.attempt(lambda: watch(module, enter)))


def watch(eval_frame: Any, enter: Enter) -> None:
    create = eval_frame.OptimizeContext.__init__
    # A context may be dropped while its function lives, so its address would not do.
    numbers = itertools.count()

    @functools.wraps(create)
    def create_and_watch(context: Any, *args: object, **kwargs: object) -> None:
        create(context, *args, **kwargs)
        number = next(numbers)
        if hasattr(context, "enter_exit_hooks"):
            context.enter_exit_hooks.append(functools.partial(enter, number))
        elif hasattr(context, "extra_ctx_ctor"):
            # PyTorch 2.1 has only the backend's context, which it enters with Dynamo already on.
            eval_frame.skip_code(entered.__code__)
            untraced = eval_frame.DisableContext()(enter)
            context.extra_ctx_ctor = functools.partial(entered, context.extra_ctx_ctor, untraced, number)

    eval_frame.OptimizeContext.__init__ = create_and_watch


def entered(backend_context: Any, enter: Enter, number: int) -> ExitStack:
    stack = ExitStack()
    stack.callback(enter(number))
    stack.enter_context(backend_context())
    return stack


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is given tensors, which Dynamo would compile."""
    native = torch._C._dynamo.eval_frame
    if hasattr(native, "set_code_exec_strategy"):
        hide_from_dynamo(function)
        return function

    def call(*args: object, **kwargs: object) -> Any:
        usual = native.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            native.set_eval_frame(usual)

    native.skip_code(call.__code__)
    return call


def hide_from_dynamo(function: Any) -> None:
    """And all that it calls. Before PyTorch 2.7 Dynamo looks at these frames, finds no tensor, and passes them over."""
    native = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if native and hasattr(native, "set_code_exec_strategy"):
        skip = native._FrameAction.SKIP
        native.set_code_exec_strategy(function.__code__, native._FrameExecStrategy(skip, skip))
