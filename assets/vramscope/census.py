"""Finds a program's real parameters, gradients and optimizer state.

Whatever this holds, the program cannot free. So it runs only while the program's threads are paused, calls none of the
program's code, and gives back nothing but names and numbers.
"""

from __future__ import annotations

import gc
import inspect
import sys
from functools import partial
from itertools import chain, compress, repeat
from time import monotonic
from typing import Any, Iterable, Iterator, NamedTuple

import torch

from .interpreter import calls

# A smaller tensor is noted without its name.
NAMED_FROM = 1 << 20
MAX_METHODS = 256
SECONDS_FOR_TENSORS, SECONDS_PER_OBJECT = 0.1, 1e-7
# How many numbers an optimizer keeps for each weight, before its options.
COPIES = dict(SGD=0, Adagrad=1, RMSprop=1, ASGD=1, Adam=2, AdamW=2, Adamax=2, NAdam=2, RAdam=2, Adadelta=2, Rprop=2)


class Storage(NamedTuple):
    device: int
    address: int
    size: int


class OutOfTime(Exception):
    pass


def expected_seconds() -> float:
    """Most of it goes on passing over Python's other objects."""
    return SECONDS_FOR_TENSORS + sys.getallocatedblocks() * SECONDS_PER_OBJECT


def take_census(devices: Iterable[int], deadline: float) -> dict[int, dict[str, Any]]:
    """By GPU. It is empty if the program's threads would run again, at `deadline`, before it is done."""
    try:
        with torch._C.DisableTorchFunction():
            return Census(deadline).by_device(devices)
    except OutOfTime:
        return {}


def instances_of(*kinds: type) -> list[Any]:
    """All in C, so that no other thread runs while there is a list of every tensor and every half-built tuple."""
    everything: list[Any] = []
    found: list[Any] = []
    # `isinstance` would ask for `__class__`, which wakes lazy modules and proxies.
    is_wanted = map(issubclass, map(type, everything), repeat(kinds))
    fill = partial(everything.extend, chain.from_iterable(calls([gc.get_objects])))
    pick = partial(found.extend, compress(everything, is_wanted))
    try:
        list(calls([fill, pick, everything.clear]))
    finally:
        # It holds itself, so nothing else would free it soon.
        everything.clear()
    return found


def state_copies(optimizer: Any, group: dict[str, Any]) -> int | None:
    kind = type(optimizer)
    if not kind.__module__.startswith("torch.optim") or kind.__name__ not in COPIES:
        return None
    return COPIES[kind.__name__] + sum(bool(group.get(option)) for option in ("momentum", "amsgrad", "centered"))


def members(module: Any, table: str) -> list[tuple[str, Any]]:
    """`named_parameters` and its like may be the program's own code."""
    return [(name, member) for name, member in vars(module).get(table, {}).items() if member is not None]


def local_shard(tensor: Any) -> Any:
    """A `DTensor`'s own part, which it keeps in a slot. Of any other tensor, all of it."""
    slot = getattr(type(tensor), "_local_tensor", None)
    return slot.__get__(tensor) if inspect.ismemberdescriptor(slot) else vars(tensor).get("_local_tensor", tensor)


class Census:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.modules: list[Any] = []
        self.parameters: list[Any] = []
        self.optimizers: list[Any] = []
        self.check_time()
        for found in instances_of(torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer):
            self.check_time()
            if issubclass(type(found), torch.nn.Parameter):
                self.parameters.append(found)
            elif issubclass(type(found), torch.nn.Module):
                self.modules.append(found)
            # A wrapper has no groups of its own.
            elif "param_groups" in vars(found):
                self.optimizers.append(found)

    def check_time(self) -> None:
        if monotonic() > self.deadline:
            raise OutOfTime

    def storage(self, tensor: Any) -> Storage | None:
        """If it is a plain tensor on a GPU, or a shard of one."""
        self.check_time()
        if not issubclass(type(tensor), torch.Tensor):
            return None
        try:
            tensor = local_shard(tensor)
            if tensor._python_dispatch or not tensor.is_cuda:
                return None
            size = tensor.numel() * tensor.element_size()
            return Storage(tensor.device.index, tensor.untyped_storage().data_ptr(), size)
        except (AttributeError, RuntimeError, NotImplementedError):
            return None

    def named_weights(self) -> Iterator[tuple[str, Any]]:
        children = {id(child) for module in self.modules for _, child in members(module, "_modules")}
        waiting = [("", module) for module in reversed(self.modules) if id(module) not in children]
        seen = set()
        while waiting:
            self.check_time()
            prefix, module = waiting.pop()
            if id(module) not in seen:
                seen.add(id(module))
                for name, tensor in members(module, "_parameters") + members(module, "_buffers"):
                    yield prefix + name, tensor
                waiting += [(f"{prefix}{name}.", child) for name, child in reversed(members(module, "_modules"))]

    def tensors(self) -> Iterator[tuple[str, str | None, Any]]:
        """Each with its role and its name. The first mention of a storage counts."""
        named = list(self.named_weights())
        names = {id(tensor): name for name, tensor in reversed(named)}
        weights = [tensor for _, tensor in named] + self.parameters
        stepped = [tensor for each in self.optimizers for group in each.param_groups for tensor in group["params"]]
        for weight in weights:
            yield "weights", names.get(id(weight)), weight
            # While FSDP has gathered a flat parameter, this is its own part of it.
            yield "weights", None, vars(weight).get("_local_shard")
        for tensor in stepped:
            # Beside real parameters and their shards, what else an optimizer steps is its own copy of them.
            is_copy = weights and local_shard(tensor) is tensor
            yield "optimizer" if is_copy else "weights", None, tensor
        for tensor in weights + stepped:
            name = names.get(id(tensor))
            if tensor.is_leaf:
                yield "gradients", name and name + ".grad", tensor.grad
        for optimizer in self.optimizers:
            for tensor, state in optimizer.state.items():
                name = names.get(id(tensor))
                for key, value in state.items() if isinstance(state, dict) else []:
                    yield "optimizer", name and f"{name}.{key}", value

    def methods(self) -> list[dict[str, Any]]:
        """Where each kind of module has its `forward`."""
        methods = {}
        for kind in {type(module) for module in self.modules if not type(module).__module__.startswith("torch.")}:
            forward = inspect.unwrap(inspect.getattr_static(kind, "forward", None))
            if inspect.isfunction(forward) and hasattr(forward.__code__, "co_lines"):
                code, name = forward.__code__, forward.__qualname__
                last = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
                methods[name] = dict(file=code.co_filename, first=code.co_firstlineno, last=last, name=name)
        return [methods[name] for name in sorted(methods)][:MAX_METHODS]

    def training(self, device: int) -> dict[str, Any]:
        """What the gradients and the optimizer's state will come to."""
        trained: dict[int, int] = {}
        state: int | None = 0
        name = None
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                copies = state_copies(optimizer, group)
                for tensor in group["params"]:
                    storage = self.storage(tensor)
                    if storage and storage.device == device and tensor.requires_grad and id(tensor) not in trained:
                        trained[id(tensor)] = storage.size
                        state = None if state is None or copies is None else state + copies * storage.size
                        name = name or type(optimizer).__name__
        return dict(trained=sum(trained.values()), optimizer=name, full_state=state)

    def by_device(self, devices: Iterable[int]) -> dict[int, dict[str, Any]]:
        methods = self.methods()
        found = {device: dict(self.training(device), tensors=[], methods=methods) for device in devices}
        noted = set()
        for role, name, tensor in self.tensors():
            storage = self.storage(tensor)
            if storage and storage.device in found and storage.address and storage.address not in noted:
                noted.add(storage.address)
                entry = dict(address=storage.address, role=role)
                if name and storage.size >= NAMED_FROM:
                    entry["name"] = name
                found[storage.device]["tensors"].append(entry)
        return found
