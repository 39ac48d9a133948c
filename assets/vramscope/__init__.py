"""Says why a PyTorch program ran out of GPU memory, and what would fix it.

    with vramscope.record("oom.pickle"):      # or `vramscope.start()`, or `%load_ext vramscope` in a notebook
        train()
    report = vramscope.explain("oom.pickle")  # with no file, this process as it is now
    report.ooms[-1].verdict

The names in `__all__` are the whole interface. The modules are the recorder, which `vramscope record` also uses.
"""

# The program must do just what it would have done without any of this.
#
# api           the public functions, over a `recording`, the `binary` and its `report`
# notebook      the extension of IPython's `shell`, which tells of a failed cell's `leftovers`
# startup       under `vramscope record`, waits for `import torch`, with `imports`
# channel       what `vramscope record` asks for, and the notes that go back to it
# process       the hooks, which its recorders share
# recorder      saves a snapshot at an OOM and at the end
# worker        the thread that does all of the recorder's work, within an `allowance` of time
# history       the latest `events`, in the ring of PyTorch's `allocator` or drained from it
# totals        how many events there have been, and the peak, whatever the history has lost
# interpreter   keeps the collector and the other threads out of the way
# pending_errors
#               keeps the recording from costing the program an exception
# census, cards, packages, pools, rank, sources
#               what a snapshot lacks
# holders       a package: which variable, traceback or garbage reaches each tensor
# steps         how many the optimizer has taken
# files         names that take no other run's evidence
# sampler       keeps the `live_file` up to date, which follows a `heap`
# iterations    counts for `--iterations`, and hides from `compiled` code
# renames       lets a program rename inside the sandbox
# dry_run       a package: what a program needs to run with no GPU

__all__ = ["Error", "Report", "explain", "record", "start"]

# Every Python process of a recorded job loads this file, so each name is imported only when it is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import explain, record, start
    from .binary import Error
    from .report import Report
else:
    MODULES = dict(Error="binary", Report="report", explain="api", record="api", start="api")
    MODULES.update(load_ipython_extension="notebook", unload_ipython_extension="notebook")

    def __getattr__(name: str) -> object:
        if name not in MODULES:
            raise AttributeError(f"module 'vramscope' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f".{MODULES[name]}", __name__), name)

    def __dir__() -> "list[str]":
        return __all__
