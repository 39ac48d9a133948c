from types import SimpleNamespace

from .optim.optimizer import registrar

hooks = []
modules = SimpleNamespace(module=SimpleNamespace(register_module_forward_pre_hook=registrar(hooks)))


class Parameter:
    pass


class Module:
    def __init__(self, forward=None, **weights):
        self._modules, self._parameters, self.forward = {}, weights, forward
        self.parameters = weights.values

    def _call_impl(self):
        for hook in hooks:
            hook(self, ())
        return self.forward()

    __call__ = _call_impl
