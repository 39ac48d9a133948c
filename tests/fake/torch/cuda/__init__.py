from types import SimpleNamespace

from .. import _C
from . import memory  # noqa: F401

# Each question to the driver would make a context on that GPU.
asked = []


def is_initialized():
    return _C.is_initialized


def _lazy_call(action):
    if is_initialized():
        action()
    else:
        _C.deferred.append(action)


def memory_reserved(device):
    return _C.busy[device]["bytes"]


memory_allocated = memory_reserved


def mem_get_info(device):
    asked.append(device)
    return _C.TOTAL - memory_reserved(device), _C.TOTAL


def get_device_properties(device):
    return SimpleNamespace(name="Fake GPU", total_memory=_C.TOTAL, major=8, minor=9)


def reset_accumulated_memory_stats():
    _C._cuda_resetAccumulatedMemoryStats(0)


def reset_peak_memory_stats():
    _C._cuda_resetPeakMemoryStats(0)
