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
from .shell import cell_names

# A smaller tensor is noted without its name.
NAMED_FROM = 1 << 20
MAX_METHODS = 256
SECONDS_FOR_TENSORS, SECONDS_PER_OBJECT = 0.1, 1e-7
# How many numbers an optimizer keeps for each weight, before its options.
COPIES = dict(SGD=0, Adagrad=1, RMSprop=1, ASGD=1, Adam=2, AdamW=2, Adamax=2, NAdam=2, RAdam=2, Adadelta=2, Rprop=2)
ASKED = frozenset(
    "__getattribute__ shape dim dtype device numel element_size untyped_storage is_cuda is_nested is_inference grad "
    "grad_fn is_leaf requires_grad _base _version".split()
)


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


def is_plain(thing: object) -> bool:
    """Whether it is a tensor, and all that we ask of it is answered by PyTorch and not by the program's code."""
    kind = type(thing)
    if kind is torch.Tensor or kind is torch.nn.Parameter or not issubclass(kind, torch.Tensor):
        return issubclass(kind, torch.Tensor)
    own_classes = [each for each in kind.__mro__ if each not in torch.Tensor.__mro__]
    return all(ASKED.isdisjoint(vars(each)) for each in own_classes)


def owner_of_graph(tensor: Any) -> Any:
    """To ask a view for its `grad_fn` or `is_leaf` can make a new node, and so reorder the backward pass."""
    base = tensor._base
    return base if base is not None and is_plain(base) and base.requires_grad else tensor


def gradient_of(tensor: Any) -> Any:
    return tensor.grad if is_plain(tensor) and owner_of_graph(tensor) is tensor and tensor.is_leaf else None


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
        if not is_plain(tensor):
            return None
        try:
            tensor = local_shard(tensor)
            if not is_plain(tensor) or tensor._python_dispatch or not tensor.is_cuda:
                return None
            size = tensor.numel() * tensor.element_size()
            return Storage(tensor.device.index, tensor.untyped_storage().data_ptr(), size)
        except (AttributeError, RuntimeError, NotImplementedError):
            return None

    def weights_by_module(self) -> Iterator[tuple[Any, str, Any]]:
        """Each after its outermost module, and its name there."""
        children = {id(child) for module in self.modules for _, child in members(module, "_modules")}
        waiting = [(module, "", module) for module in reversed(self.modules) if id(module) not in children]
        seen = set()
        while waiting:
            self.check_time()
            root, prefix, module = waiting.pop()
            if id(module) not in seen:
                seen.add(id(module))
                for name, tensor in members(module, "_parameters") + members(module, "_buffers"):
                    yield root, prefix + name, tensor
                waiting += [(root, f"{prefix}{name}.", child) for name, child in reversed(members(module, "_modules"))]

    def tensors(self) -> Iterator[tuple[str, str | None, Any]]:
        """Each with its role and its name. The first mention of a storage counts."""
        named = [(name, tensor) for _, name, tensor in self.weights_by_module()]
        names = {id(tensor): name for name, tensor in reversed(named)}
        weights = [tensor for _, tensor in named] + self.parameters
        groups = [group for each in self.optimizers for group in vars(each)["param_groups"]]
        stepped = [tensor for group in groups for tensor in group["params"]]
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
            yield "gradients", name and name + ".grad", gradient_of(tensor)
        for optimizer in self.optimizers:
            for tensor, state in vars(optimizer).get("state", {}).items():
                name = names.get(id(tensor))
                for key, value in state.items() if isinstance(state, dict) else []:
                    yield "optimizer", name and f"{name}.{key}", value

    def methods(self) -> list[dict[str, Any]]:
        """Where each kind of module has its `forward`."""
        methods, cells = {}, cell_names()
        for kind in {type(module) for module in self.modules if not type(module).__module__.startswith("torch.")}:
            forward = inspect.unwrap(inspect.getattr_static(kind, "forward", None))
            if inspect.isfunction(forward) and hasattr(forward.__code__, "co_lines"):
                code, name = forward.__code__, forward.__qualname__
                last = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
                file = cells.get(code.co_filename, code.co_filename)
                methods[name] = dict(file=file, first=code.co_firstlineno, last=last, name=name)
        return [methods[name] for name in sorted(methods)][:MAX_METHODS]

    def training(self, device: int) -> dict[str, Any]:
        """What the gradients and the optimizer's state will come to."""
        trained: dict[int, int] = {}
        state: int | None = 0
        name = None
        for optimizer in self.optimizers:
            for group in vars(optimizer)["param_groups"]:
                copies = state_copies(optimizer, group)
                for tensor in group["params"]:
                    # FSDP steps only its own part of a flat parameter, which may be gathered now.
                    storage = self.storage(vars(tensor).get("_local_shard", tensor))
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
