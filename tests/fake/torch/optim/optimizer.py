from types import SimpleNamespace


def registrar(hooks):
    def register(hook):
        hooks.append(hook)
        return SimpleNamespace(remove=lambda: hooks.remove(hook))

    return register


hooks = []
register_optimizer_step_post_hook = registrar(hooks)
pre_hooks = []
register_optimizer_step_pre_hook = registrar(pre_hooks)


class Optimizer:
    def __init__(self, params):
        self.param_groups, self.state = [dict(params=params)], {}

    def step(self):
        for hook in pre_hooks:
            hook(self, (), {})
        for weight in self.param_groups[0]["params"]:
            weight._version += 1
        for hook in hooks:
            hook(self, (), {})


class Adam(Optimizer):
    pass
