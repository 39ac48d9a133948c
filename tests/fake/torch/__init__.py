"""As much of PyTorch as the recording hook touches, for a device of 4 MiB that hands out a 2 MiB segment for each tensor."""
from types import SimpleNamespace

__version__ = "2.11.0"
SEGMENT, TOTAL = 2 << 20, 4 << 20
deferred, observers, segments, events, dumps, history = [], [], [], [], [], {}


def log(**event):
    if history:
        events.append(dict(event, stream=0, frames=[]))
        del events[: -history["max_entries"]]


def empty(size):
    while deferred:
        deferred.pop()()
    address = (len(segments) + 1) * SEGMENT
    if size > SEGMENT or address > TOTAL:
        log(action="oom", size=size, device_free=TOTAL - len(segments) * SEGMENT)
        for observer in observers:
            observer(0, size, TOTAL, 0)
        raise MemoryError("CUDA out of memory")
    log(action="segment_alloc", addr=address, size=SEGMENT)
    log(action="alloc", addr=address, size=SEGMENT)
    block = dict(address=address, size=SEGMENT, requested_size=SEGMENT, state="active_allocated", frames=[])
    segments.append(dict(device=0, address=address, total_size=SEGMENT, stream=0, segment_type="large", blocks=[block]))


class MemPool:
    def __init__(self, allocator=None, use_on_oom=False, no_split=False):
        self.id = (0, 1)


def snapshot():
    dumps.append(len(events))
    return dict(segments=segments, device_traces=[list(events)])


_C = SimpleNamespace(_cuda_attach_out_of_memory_observer=observers.append)
cuda = SimpleNamespace(
    _lazy_call=deferred.append,
    get_device_properties=lambda device: SimpleNamespace(name="Fake GPU", total_memory=TOTAL),
    memory=SimpleNamespace(_record_memory_history=history.update, _snapshot=snapshot, MemPool=MemPool),
)
