import torch


class OptimizeContext:
    def __init__(self):
        self.enter_exit_hooks = []

    def __call__(self, function):
        def compiled():
            cleanups = [enter() for enter in self.enter_exit_hooks]
            is_wrapped = hasattr(torch.autograd.backward, "__wrapped__")
            # One that asks whether it is being compiled can do nothing there.
            hooks = [hook for hook in torch.nn.hooks + torch.optim.optimizer.hooks if "is_compiling" not in hook.__code__.co_names]
            assert not (hooks or is_wrapped), "Dynamo would trace a hook"
            function()
            for cleanup in cleanups:
                cleanup()

        return compiled
