"""Counts a program's iterations, for `record --iterations`.

An iteration ends with a step of each optimizer. In a program that has none it is a backward pass, and failing that a
call of a module from outside any other.
"""

import functools
import importlib
import threading
from collections import Counter
from typing import Any, Callable

# An optimizer that steps less often than once in this many of another's steps is not waited for.
MOST_STEPS_APART = 8


class Iterations:
    def __init__(self, torch: Any, wanted: int, at_each: Callable[[], None], at_last: Callable[[], None]) -> None:
        self.wanted = wanted
        self.at_each = at_each
        self.at_last = at_last
        self.has_optimizer = False
        self.steps: "Counter[int]" = Counter()
        self.backward_passes = 0
        self.calls: "Counter[int]" = Counter()
        self.thread = threading.local()

        self.before(torch.optim.Optimizer, "__init__", self.at_optimizer)
        self.before(torch.autograd, "backward", self.at_backward)
        # `torch.optim` deletes its attribute for this module.
        importlib.import_module("torch.optim.optimizer").register_optimizer_step_post_hook(self.at_step)
        self.module_hooks = [
            torch.nn.modules.module.register_module_forward_pre_hook(self.at_call),
            torch.nn.modules.module.register_module_forward_hook(self.at_return, always_call=True),
        ]

    @staticmethod
    def before(owner: Any, name: str, action: Callable[[], None]) -> None:
        original = getattr(owner, name)

        def call(*args: object, **kwargs: object) -> Any:
            action()
            return original(*args, **kwargs)

        # A hidden file, so that this frame is not taken for the user's.
        call.__code__ = call.__code__.replace(co_filename="<vramscope>")
        setattr(owner, name, functools.wraps(original)(call))

    def reach(self, count: int) -> None:
        self.at_each()
        if count >= self.wanted:
            self.at_last()

    def at_optimizer(self) -> None:
        self.has_optimizer = True
        # They slow every call, and are no longer needed.
        while self.module_hooks:
            self.module_hooks.pop().remove()

    def at_step(self, optimizer: Any, _args: object, _kwargs: object) -> None:
        # A subclass that calls `super().step()` comes here twice, and so does a wrapper, with the same groups.
        if getattr(self.thread, "stepped", None) == (id(optimizer.param_groups), self.backward_passes):
            return
        if self.backward_passes:
            self.thread.stepped = id(optimizer.param_groups), self.backward_passes
        self.steps[id(optimizer.param_groups)] += 1
        self.reach(max(min(self.steps.values()), max(self.steps.values()) // MOST_STEPS_APART))

    def at_backward(self) -> None:
        """Only the start of the next one shows that an iteration is whole."""
        if not self.has_optimizer and self.backward_passes and threading.current_thread() is threading.main_thread():
            self.reach(self.backward_passes)
        self.backward_passes += 1

    def at_call(self, module: Any, _args: object) -> None:
        depth = getattr(self.thread, "depth", 0)
        if depth == 0 and not self.backward_passes and self.calls[id(module)] and self.is_model(module):
            self.reach(self.calls[id(module)])
        self.thread.depth = depth + 1

    def at_return(self, module: Any, _args: object, _output: object) -> None:
        self.thread.depth = max(getattr(self.thread, "depth", 1) - 1, 0)
        if self.thread.depth == 0:
            self.calls[id(module)] += 1

    @staticmethod
    def is_model(module: Any) -> bool:
        """A transform of the data is a module too."""
        return any(parameter.is_cuda for parameter in module.parameters())
