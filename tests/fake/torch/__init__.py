"""As much of PyTorch as the recorder touches. It has two GPUs of 4 MiB, and gives each tensor a segment."""
import importlib
from types import SimpleNamespace

from . import _C, autograd, cuda, nn, optim  # noqa: F401
from ._C import Tensor, empty, free  # noqa: F401

__version__ = "2.11.0"
compiler = SimpleNamespace(is_compiling=lambda: False)


def __getattr__(name):
    if name != "_inductor":
        raise AttributeError(name)
    return importlib.import_module("torch._inductor")


def is_grad_enabled():
    return True


def compile(function):
    return importlib.import_module("torch._dynamo.eval_frame").OptimizeContext()(function)
