"""Counts the steps of the optimizer that the program made last.

Dynamo traces whatever a compiled step calls. There these hooks do nothing, so they add nothing to its graphs.
"""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from typing import Any, Callable

import torch

from .compiled import hide_from_dynamo, is_compiling


class Steps:
    def __init__(self) -> None:
        # Gives that optimizer, for as long as it lives.
        self.optimizer: Callable[[], Any] = lambda: None
        self.completed: int | None = None
        self.is_stepping = self.has_stepped = False

    def watch(self, at_milestone: Callable[[], None]) -> None:
        """That is each new optimizer, and the first step of all."""
        create = torch.optim.Optimizer.__init__

        @functools.wraps(create)
        def create_and_watch(*args: object, **kwargs: object) -> None:
            create(*args, **kwargs)
            if not is_compiling():
                optimizer = args[0] if args else kwargs["self"]
                self.optimizer, self.completed, self.is_stepping = weakref.ref(optimizer), 0, False
                at_milestone()

        def before_step(optimizer: Any, _args: object, _kwargs: object) -> None:
            if not is_compiling() and optimizer is self.optimizer():
                self.is_stepping = True

        def after_step(optimizer: Any, _args: object, _kwargs: object) -> None:
            # A subclass that calls `super().step()` comes here twice.
            if not is_compiling() and optimizer is self.optimizer() and self.is_stepping:
                self.completed, self.is_stepping = (self.completed or 0) + 1, False
                if not self.has_stepped:
                    self.has_stepped = True
                    at_milestone()

        for hook in create_and_watch, before_step, after_step:
            hide_from_dynamo(hook)
        # `torch.optim` deletes its attribute for this module.
        module: Any = importlib.import_module("torch.optim.optimizer")
        module.register_optimizer_step_pre_hook(before_step)
        module.register_optimizer_step_post_hook(after_step)
        torch.optim.Optimizer.__init__ = create_and_watch

    def count(self) -> int | None:
        """None with no optimizer, or if its steps may have been in compiled code."""
        optimizer = self.optimizer()
        has_compiled = bool(getattr(sys.modules.get("torch._dynamo.utils"), "counters", {}).get("stats"))
        has_state = optimizer is not None and bool(vars(optimizer).get("state"))
        return None if self.completed == 0 and not self.is_stepping and has_state and has_compiled else self.completed
