import os

from .. import _C


class MemPool:
    def __init__(self, allocator=None, use_on_oom=False, no_split=False):
        self.id = (0, 1)


def _record_memory_history(enabled="all", **options):
    _record_memory_history_impl(enabled, **options)


def _record_memory_history_impl(enabled="all", stacks="all", max_entries=1 << 30, clear_history=False):
    _C._cuda_record_memory_history(enabled, max_entries, clear_history)


def memory_snapshot(mempool_id=None, include_traces=True):
    return _C._cuda_memorySnapshot((0, 0, include_traces))["segments"]


def _snapshot(device=None):
    return _C._cuda_memorySnapshot(None)


if os.environ.get("FAKE_OLD_TORCH"):

    def _record_memory_history_impl(enabled="all", stacks="all", max_entries=1 << 30):  # noqa: F811
        _C._cuda_record_memory_history(enabled, max_entries, False)

    def memory_snapshot(mempool_id=None):  # noqa: F811
        return _C._cuda_memorySnapshot(None)["segments"]
