from types import SimpleNamespace

from .. import _C
from . import memory  # noqa: F401

_lazy_call = _C.deferred.append
# Each question to the driver would make a context on that GPU.
asked = []


def is_initialized():
    return not _C.deferred


def memory_reserved(device):
    return _C.busy[device]["bytes"]


memory_allocated = memory_reserved


def mem_get_info(device):
    asked.append(device)
    return _C.TOTAL - memory_reserved(device), _C.TOTAL


def get_device_properties(device):
    return SimpleNamespace(name="Fake GPU", total_memory=_C.TOTAL, major=8, minor=9)


def reset_accumulated_memory_stats():
    _C.counts[0].clear()
