"""Puts our code just above PyTorch's kernels, at the dispatch key `BackendSelect`.

A `TorchDispatchMode` would be simpler, but PyTorch behaves differently under one: autograd stops reusing buffers, some
operators take other paths, and `torch.compile` steps aside. A mode also belongs to one thread. This key is on in every
thread, below autograd and tensor subclasses, and nothing asks whether it has a kernel.
"""

from __future__ import annotations

import atexit
from _thread import get_ident
from functools import partial
from time import sleep
from typing import Any, Callable, Iterable

import torch
from torch import Tensor
from torch._C import DispatchKey

from ..channel import Channel
from ..compiled import untraced

# These set every element of their first argument, and read none.
OVERWRITE = {"fill_", "zero_", "copy_", "random_", "uniform_", "bernoulli_", "normal_", "exponential_"}
COMPOSITE_KEYS = [
    DispatchKey.CompositeExplicitAutogradNonFunctional,
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeImplicitAutograd,
]


def can_intercept() -> bool:
    """From PyTorch 2.4 on."""
    return hasattr(torch._ops.OpOverload, "redispatch")


def storage_id(tensor: Tensor) -> int:
    """The `_cdata` of its storage. To ask for that would add a reference, and autograd reuses only what has none."""
    address: int = torch._C._storage_address(tensor)
    return address


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)):
            tensors += tensors_in(value)
    return tensors


def mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, (list, tuple)):
        return [mapped(each, change) for each in value]
    return change(value) if isinstance(value, Tensor) else value


class Operator:
    def __init__(self, qualified_name: str) -> None:
        namespace, _, rest = qualified_name.partition("::")
        self.name, _, overload = rest.partition(".")
        self.overload = getattr(getattr(getattr(torch.ops, namespace), self.name), overload or "default")
        arguments = self.overload._schema.arguments
        self.names = [each.name for each in arguments]
        self.defaults = {each.name: each.default_value for each in arguments}
        self.written = {each.name for each in arguments if each.alias_info and each.alias_info.is_write}
        self.unread = {each.name for each in arguments if each.name in self.written and each.kwarg_only}
        if self.name in OVERWRITE:
            self.unread.add("self")
        elif self.name in ("_cummax_helper", "_cummin_helper"):
            self.unread = self.written
        self.is_random = torch.Tag.nondeterministic_seeded in self.overload.tags
        self.kernels: dict[DispatchKey, Callable[..., Any]] = {}
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        is_tensor = [str(each.type) == "Tensor" and not takes_numbers for each in arguments]
        self.tensor_positions = [position for position, wanted in enumerate(is_tensor) if wanted]

    def kernel(self, key: DispatchKey) -> Callable[..., Any]:
        if key not in self.kernels:
            # `_op_dk` takes numbers for tensors. But it crashes unless it is given the key that has the kernel.
            aliases = [alias for alias in COMPOSITE_KEYS if torch._C._dispatch_is_included_in_alias(key, alias)]
            name = self.overload.name()
            own = [each for each in (key, *aliases) if torch._C._dispatch_has_kernel_for_dispatch_key(name, each)]
            redispatch = partial(self.overload._handle.redispatch_boxed, torch._C.DispatchKeySet(key))
            self.kernels[key] = partial(self.overload._op_dk, own[0]) if own else redispatch
        return self.kernels[key]

    def with_tensors_for_numbers(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """C++ passes the 3 of `x & 3` as a tensor, which reaches Python as a number. Few operators take that back."""
        for position in self.tensor_positions:
            if position < len(args) and isinstance(args[position], (bool, int, float, complex)):
                number = args[position]
                exact = torch.tensor(number, dtype=torch.double if type(number) is float else None, device="cpu")
                dtype = torch.result_type([*tensors_in(args), exact][0], number)
                args = (*args[:position], exact.to(dtype), *args[position + 1 :])
        return args


class Call:
    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator = operator
        self.args = args
        self.kwargs = kwargs
        self.has_begun = False
        # In a list, once the kernel has given it.
        self.result: list[Any] = []

    def run(self, key: DispatchKey) -> Any:
        self.has_begun = True
        self.result.append(self.operator.kernel(key)(*self.args, **self.kwargs))
        return self.result[0]

    def named(self) -> dict[str, Any]:
        return dict(zip(self.operator.names, self.args), **self.kwargs)

    def argument(self, name: str) -> Any:
        return self.named().get(name, self.operator.defaults.get(name))

    def inputs(self) -> list[Tensor]:
        if not self.operator.unread and not self.kwargs:
            return tensors_in(self.args)
        return tensors_in(value for name, value in self.named().items() if name not in self.operator.unread)

    def outputs(self, result: Any) -> list[Tensor]:
        if not self.operator.written:
            return tensors_in([result])
        return tensors_in(value for name, value in self.named().items() if name in self.operator.written)

    def replaced(self, values: dict[str, Any]) -> Call:
        """With the arguments that `named` gives, changed."""
        names = self.operator.names[: len(self.args)]
        kwargs = {name: value for name, value in values.items() if name not in names}
        return Call(self.operator, tuple(values[name] for name in names), kwargs)


Handler = Callable[[Call], Any]


def run_on_device(call: Call) -> Any:
    return call.run(DispatchKey.CUDA)


class Interceptor:
    def __init__(self, channel: Channel, before_operator: Callable[[], None]) -> None:
        self.channel = channel
        self.before_operator = before_operator
        self.libraries: dict[str, Any] = {}
        self.below = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
        self.below = self.below.remove(DispatchKey.PythonDispatcher)
        # Once it is set, every other thread stops for good at its next operator.
        self.only_thread: int | None = None
        # A thread of C++ must not call into a Python that is going away.
        atexit.register(self.remove)

    def remove(self) -> None:
        while self.libraries:
            self.libraries.popitem()[1].reset()

    def intercept(self, name: str, on_device: Handler, on_host: Handler | None) -> None:
        """The handlers run the kernel themselves."""
        if not torch._C._dispatch_has_kernel(name):
            return
        if torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"):
            return
        namespace = name.partition("::")[0]
        if namespace not in self.libraries:
            self.libraries[namespace] = torch._C._dispatch_library("IMPL", namespace, "BackendSelect")
        kernel = untraced(self.kernel(name, on_device, on_host))
        self.libraries[namespace].impl(name, DispatchKey.BackendSelect, kernel, True)

    def handle(self, handler: Handler, call: Call, key: DispatchKey) -> Any:
        """A fault of the handler's is a doubt, and no error of the program's."""
        # What the handler does is no part of a `torch.jit.trace`.
        tracing = torch._C._get_tracing_state()
        if tracing:
            torch._C._set_tracing_state(None)
        try:
            return handler(call)
        except Exception as error:
            if call.has_begun and not call.result:
                raise
            self.channel.fail(f"{call.operator.name}: {type(error).__name__}: {error}")
            return call.result[0] if call.result else call.run(key)
        finally:
            if tracing:
                torch._C._set_tracing_state(tracing)

    def kernel(self, name: str, on_device: Handler, on_host: Handler | None) -> Callable[..., Any]:
        operator: Operator | None = None

        def dispatch(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal operator
            while self.only_thread not in (None, get_ident()):
                sleep(1)
            self.before_operator()
            try:
                with torch._C.DisableTorchFunction():
                    operator = operator or Operator(name)
                    call = Call(operator, operator.with_tensors_for_numbers(args), kwargs)
                    key = (keys & self.below).highestPriorityTypeId()
                    if key == DispatchKey.CUDA:
                        return self.handle(on_device, call, key)
                    if key == DispatchKey.CPU and on_host:
                        return self.handle(on_host, call, key)
                    if keys.has(DispatchKey.PythonDispatcher):
                        # While `torch.compile` traces, some kernels are replaced by ones in Python.
                        replacement = operator.overload._dispatch_cache.get(key) or operator.overload._get_dispatch(key)
                        if callable(replacement):
                            return replacement(*call.args, **kwargs)
                    return call.run(key)
            except Exception as error:
                # The error is the kernel's. Our frames would only hide that, and keep its tensors alive.
                error.__traceback__ = None
                raise

        return dispatch
