from types import SimpleNamespace


class Parameter:
    pass


class Module:
    def __init__(self, **weights):
        self._modules = {}
        self.named_parameters, self.named_buffers = weights.items, tuple


def register(hook, always_call=False):
    return SimpleNamespace(remove=lambda: None)


modules = SimpleNamespace(module=SimpleNamespace(register_module_forward_pre_hook=register, register_module_forward_hook=register))
