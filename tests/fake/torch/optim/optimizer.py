from types import SimpleNamespace


def registrar(hooks):
    def register(hook):
        hooks.append(hook)
        return SimpleNamespace(remove=lambda: hooks.remove(hook))

    return register


hooks = []
register_optimizer_step_post_hook = registrar(hooks)


class Optimizer:
    def __init__(self, params):
        self.param_groups, self.state = [dict(params=params)], {}

    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight._version += 1
        for hook in hooks:
            hook(self, (), {})


class Adam(Optimizer):
    pass
