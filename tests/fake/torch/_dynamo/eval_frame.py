import torch


class OptimizeContext:
    def __init__(self):
        self.enter_exit_hooks = []

    def __call__(self, function):
        def compiled():
            cleanups = [enter() for enter in self.enter_exit_hooks]
            is_wrapped = hasattr(torch.autograd.backward, "__wrapped__")
            assert not (torch.nn.hooks or torch.optim.optimizer.hooks or is_wrapped), "Dynamo would trace a hook"
            function()
            for cleanup in cleanups:
                cleanup()

        return compiled
