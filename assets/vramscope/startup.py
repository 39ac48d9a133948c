"""Waits for the program's `import torch`. A process that never gets there loads no more than this."""

from __future__ import annotations

from .channel import Channel, Options
from .imports import after_import

is_installed = False


def install(folder: str) -> None:
    global is_installed
    channel = Channel(folder)
    channel.note("loaded")
    # Under a `record` inside another, the inner one's hook is loaded first, and it alone records.
    if is_installed:
        channel.note("nested")
        return
    is_installed = True

    def wait_for_torch() -> None:
        options = Options.from_environment()
        if options.has_overlays:
            from . import renames

            renames.install()
        if options.is_dry_run:
            from .dry_run import failures

            failures.install(channel)
        after_import("torch", lambda _torch: channel.attempt(lambda: attach(channel, options)))

    channel.attempt(wait_for_torch)


def attach(channel: Channel, options: Options) -> None:
    import torch

    if options.is_dry_run:
        from .dry_run import builds

        builds.check(channel)
        from .dry_run import session

        session.attach(channel, options)
        return
    if not hasattr(torch._C, "_cuda_memorySnapshot"):
        # This build is for the CPU alone.
        return

    from .iterations import Iterations
    from .process import Process
    from .recorder import Recorder

    recorder = Recorder(Process(channel), channel, options)
    recorder.start_with_cuda()
    if options.iterations:
        Iterations(channel, options.iterations, recorder.stop)
