"""The recorder that runs inside a PyTorch program. The program must do just what it would have done without it.

startup       waits for `import torch`, with `imports`
channel       what `vramscope record` asks for, and the notes that go back to it
process       the hooks, which its recorders share
recorder      saves a snapshot at an OOM and at exit
worker        the thread that does all of the recorder's work, within an `allowance` of time
history       the latest `events`, in the ring of PyTorch's `allocator` or drained from it
interpreter   keeps the collector and the other threads out of the way
pending_errors
              keeps the recording from costing the program an exception
census, cards, packages, pools, rank, sources
              what a snapshot lacks
holders       a package: which variable, traceback or garbage reaches each tensor
steps         how many the optimizer has taken
files         names that take no other run's evidence
sampler       keeps the `live_file` up to date, which follows a `heap`
iterations    counts for `--iterations`, and hides from `compiled` code
renames       lets a program rename inside the sandbox
dry_run       a package: what a program needs to run with no GPU
"""
