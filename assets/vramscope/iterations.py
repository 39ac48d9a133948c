"""Counts a program's iterations, for `record --iterations`.

An iteration ends with a step of each optimizer. In a program that has none it is a backward pass, and failing that a
call of a module or a compiled function from outside any other.

No hook is in place while compiled code runs, since it would change what is compiled.
"""

from __future__ import annotations

import functools
import importlib
import sys
import threading
import weakref
from collections import Counter
from contextlib import ExitStack
from types import FrameType
from typing import Any, Callable, NamedTuple

import torch

from .channel import Channel
from .compiled import around_compiled_calls

# An optimizer that steps less often than once in this many of another's steps is not waited for.
MAX_STEPS_APART = 8


def preceded(original: Callable[..., Any], action: Callable[[tuple[Any, ...]], None]) -> Callable[..., Any]:
    def call(*args: object, **kwargs: object) -> Any:
        action(args)
        return original(*args, **kwargs)

    # A hidden file, so that this frame is not taken for the user's.
    call.__code__ = call.__code__.replace(co_filename="<vramscope>")
    return functools.wraps(original)(call)


def replace(hooks: ExitStack, owner: Any, name: str, value: object) -> None:
    original = getattr(owner, name)
    setattr(owner, name, value)
    # The program may have wrapped it in its turn.
    hooks.callback(lambda: setattr(owner, name, original) if getattr(owner, name) is value else None)


class Callers(NamedTuple):
    """How many of each this thread is inside."""

    module_calls: int
    steps: int


def callers() -> Callers:
    frame: FrameType | None = sys._getframe(1)
    module_calls = steps = 0
    while frame:
        code = frame.f_code
        module_calls += code.co_name == "_call_impl"
        steps += code.co_name == "wrapper" and code.co_filename.endswith("optimizer.py")
        frame = frame.f_back
    return Callers(module_calls, steps)


def writes_to(optimizer: Any) -> int:
    """How often its weights and its state have been written to. A fused step shows only in the state."""
    tensors = [weight for group in vars(optimizer).get("param_groups", []) for weight in group["params"]]
    for state in list(vars(optimizer).get("state", {}).values()):
        tensors += state.values() if isinstance(state, dict) else []
    with torch._C.DisableTorchFunction():
        return sum(each._version for each in tensors if isinstance(each, torch.Tensor) and not each.is_inference())


class Iterations:
    def __init__(self, channel: Channel, wanted: int, at_last: Callable[[], None]) -> None:
        self.channel = channel
        self.wanted = wanted
        self.at_last = at_last
        self.has_optimizer = False
        self.optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # These two go by the id of an optimizer's groups, which a wrapper shares.
        self.steps: Counter[int] = Counter()
        self.stepped_eagerly: set[int] = set()
        self.backward_passes = 0
        self.module_calls: Counter[int] = Counter()
        self.compiled_calls: Counter[int] = Counter()
        self.thread = threading.local()
        # How many threads are in compiled code.
        self.in_compiled = 0
        self.lock = threading.RLock()
        self.hooks = ExitStack()
        self.module_hooks = ExitStack()

        # `torch.optim` deletes its attribute for this module.
        self.optimizer_module: Any = importlib.import_module("torch.optim.optimizer")
        torch.optim.Optimizer.__init__ = preceded(torch.optim.Optimizer.__init__, self.at_optimizer)
        self.add_hooks()
        around_compiled_calls(channel, self.enter_compiled)

    def add_hooks(self) -> None:
        self.hooks.callback(self.optimizer_module.register_optimizer_step_post_hook(self.at_step).remove)
        # Ours is still under any wrapper of the program's.
        if not getattr(torch.autograd.backward, "is_counted", False):
            backward = preceded(torch.autograd.backward, self.at_backward)
            vars(backward)["is_counted"] = True
            replace(self.hooks, torch.autograd, "backward", backward)
        if not self.has_optimizer:
            module = torch.nn.modules.module
            if hasattr(module, "_has_any_global_hook"):
                # A compiled module would warn of ours.
                had_hook = module._has_any_global_hook()
                replace(self.module_hooks, module, "_has_any_global_hook", lambda: had_hook)
            self.module_hooks.callback(module.register_module_forward_pre_hook(self.at_module_call).remove)

    def reach(self, count: int) -> None:
        self.channel.note("iteration", str(count))
        if count >= self.wanted:
            self.at_last()

    def at_optimizer(self, args: tuple[Any, ...]) -> None:
        self.has_optimizer = True
        # There is none if `self` was passed by name.
        self.optimizers.update((id(optimizer), optimizer) for optimizer in args[:1])
        # They slow every call, and are no longer needed.
        self.module_hooks.close()

    def at_step(self, optimizer: Any, _args: object, _kwargs: object) -> None:
        # A subclass that calls `super().step()` comes here twice, and so does a wrapper.
        if callers().steps <= 1:
            self.stepped_eagerly.add(id(optimizer.param_groups))
            self.count_step(id(optimizer.param_groups))

    def count_step(self, groups: int) -> None:
        self.steps[groups] += 1
        self.reach(max(min(self.steps.values()), max(self.steps.values()) // MAX_STEPS_APART))

    def at_backward(self, _args: object) -> None:
        """Only the start of the next one shows that an iteration is whole."""
        if not self.has_optimizer and self.backward_passes and threading.current_thread() is threading.main_thread():
            self.reach(self.backward_passes)
        self.backward_passes += 1

    def at_module_call(self, module: Any, _args: object) -> None:
        if self.backward_passes or callers().module_calls > 1:
            return
        # A transform of the data is a module too.
        if any(parameter.is_cuda for parameter in module.parameters()):
            self.count_call(self.module_calls, id(module))

    def count_call(self, calls: Counter[int], key: int) -> None:
        if calls[key]:
            self.reach(calls[key])
        calls[key] += 1

    def enter_compiled(self, function: int) -> Callable[[], None]:
        if getattr(self.thread, "is_in_compiled", False):
            return lambda: None
        is_outermost = not any(callers())
        if is_outermost and not self.has_optimizer and not self.backward_passes and torch.cuda.is_initialized():
            self.count_call(self.compiled_calls, function)
        writes = self.writes() if is_outermost else {}
        with self.lock:
            self.in_compiled += 1
            self.module_hooks.close()
            self.hooks.close()
        self.thread.is_in_compiled = True
        return lambda: self.leave_compiled(writes)

    def leave_compiled(self, writes_before: dict[int, int]) -> None:
        self.thread.is_in_compiled = False
        with self.lock:
            self.in_compiled -= 1
            if not self.in_compiled:
                self.add_hooks()
        # A step in compiled code shows only in what it has changed.
        for groups, writes in (self.writes() if writes_before else {}).items():
            if writes == writes_before.get(groups, writes):
                continue
            if groups in self.stepped_eagerly:
                # It was something that follows the step, such as a clamp.
                self.stepped_eagerly.remove(groups)
            else:
                self.count_step(groups)

    def writes(self) -> dict[int, int]:
        return {id(vars(each).get("param_groups")): writes_to(each) for each in list(self.optimizers.values())}
