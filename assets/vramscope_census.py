"""Finds a program's real parameters, gradients and optimizer state, for the hook to note in a snapshot.

It only reads, and allocates nothing on a GPU.
"""

import gc
import inspect
from typing import Any, Dict, Iterator, List, Optional, Tuple

# A smaller tensor is noted without its name.
NAMED_FROM = 1 << 20
MOST_METHODS = 256
# How many numbers an optimizer keeps for each weight, before its options.
COPIES = dict(SGD=0, Adagrad=1, RMSprop=1, ASGD=1, Adam=2, AdamW=2, Adamax=2, NAdam=2, RAdam=2, Adadelta=2, Rprop=2)


def state_copies(optimizer: Any, group: Dict[str, Any]) -> Optional[int]:
    kind = type(optimizer)
    if not kind.__module__.startswith("torch.optim") or kind.__name__ not in COPIES:
        return None
    return COPIES[kind.__name__] + sum(bool(group.get(option)) for option in ("momentum", "amsgrad", "centered"))


class Census:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.modules: List[Any] = []
        self.parameters: List[Any] = []
        self.optimizers: List[Any] = []
        for found in gc.get_objects():
            # `isinstance` would ask for `__class__`, which wakes lazy modules and proxies.
            kind = type(found)
            if issubclass(kind, torch.nn.Module) and "_modules" in vars(found):
                self.modules.append(found)
            elif issubclass(kind, torch.nn.Parameter):
                self.parameters.append(found)
            # A wrapper has no groups of its own.
            elif issubclass(kind, torch.optim.Optimizer) and "param_groups" in vars(found):
                self.optimizers.append(found)

    def storage(self, tensor: Any, device: int) -> Optional[Tuple[int, int]]:
        """Its address and its bytes, if it is a plain tensor on that GPU."""
        try:
            tensor = getattr(tensor, "_local_tensor", tensor)
            if not tensor.is_cuda or tensor.device.index != device:
                return None
            return tensor.untyped_storage().data_ptr(), tensor.numel() * tensor.element_size()
        except (AttributeError, RuntimeError, NotImplementedError):
            return None

    def named_weights(self) -> Iterator[Tuple[str, Any]]:
        children = {id(child) for module in self.modules for child in vars(module)["_modules"].values()}
        for root in (module for module in self.modules if id(module) not in children):
            yield from root.named_parameters()
            yield from root.named_buffers()

    def tensors(self) -> Iterator[Tuple[str, Optional[str], Any]]:
        """Each with its role and its name. The first mention of a storage counts."""
        named = list(self.named_weights())
        names = {id(tensor): name for name, tensor in named}
        weights = [tensor for _, tensor in named] + self.parameters
        stepped = [tensor for each in self.optimizers for group in each.param_groups for tensor in group["params"]]
        for weight in weights:
            yield "weights", names.get(id(weight)), weight
        for tensor in stepped:
            # Beside real parameters, what else an optimizer steps is its own copy of them.
            yield "optimizer" if weights else "weights", None, tensor
        for tensor in weights + stepped:
            name = names.get(id(tensor))
            if tensor.is_leaf:
                yield "gradients", name and name + ".grad", tensor.grad
        for optimizer in self.optimizers:
            for tensor, state in list(optimizer.state.items()):
                name = names.get(id(tensor))
                for key, value in list(state.items()) if isinstance(state, dict) else []:
                    yield "optimizer", name and "%s.%s" % (name, key), value

    def methods(self) -> List[Dict[str, Any]]:
        """Where each kind of module has its `forward`."""
        methods = {}
        for kind in {type(module) for module in self.modules if not type(module).__module__.startswith("torch.")}:
            code = getattr(inspect.unwrap(kind.forward), "__code__", None)
            if code and hasattr(code, "co_lines"):
                last = max((line for _, _, line in code.co_lines() if line), default=code.co_firstlineno)
                name = inspect.unwrap(kind.forward).__qualname__
                methods[name] = dict(file=code.co_filename, first=code.co_firstlineno, last=last, name=name)
        return [methods[name] for name in sorted(methods)][:MOST_METHODS]

    def training(self, device: int) -> Dict[str, Any]:
        """What the gradients and the optimizer's state will come to."""
        trained: Dict[int, int] = {}
        state: Optional[int] = 0
        name = None
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                copies = state_copies(optimizer, group)
                for tensor in group["params"]:
                    storage = self.storage(tensor, device)
                    if storage and tensor.requires_grad and id(tensor) not in trained:
                        trained[id(tensor)] = storage[1]
                        state = None if state is None or copies is None else state + copies * storage[1]
                        name = name or type(optimizer).__name__
        return dict(trained=sum(trained.values()), optimizer=name, full_state=state)

    def of_device(self, device: int) -> Dict[str, Any]:
        noted: Dict[int, Dict[str, Any]] = {}
        for role, name, tensor in self.tensors():
            storage = self.storage(tensor, device)
            if storage and storage[0] and storage[0] not in noted:
                noted[storage[0]] = dict(address=storage[0], role=role)
                if name and storage[1] >= NAMED_FROM:
                    noted[storage[0]]["name"] = name
        return dict(self.training(device), tensors=list(noted.values()), methods=self.methods())
