hooks = []
register_optimizer_step_post_hook = hooks.append


class Optimizer:
    def __init__(self, params):
        self.param_groups, self.state = [dict(params=params)], {}

    def step(self):
        for hook in hooks:
            hook(self, (), {})


class Adam(Optimizer):
    pass
