"""As much of PyTorch as the recording hook touches, for a device of 4 MiB that gives each tensor a segment."""
import itertools
import sys
from types import SimpleNamespace

__version__ = "2.11.0"
SEGMENT, TOTAL = 2 << 20, 4 << 20
deferred, observers, segments, events, dumps, history = [], [], [], [], [], {}
counts = dict(allocated=0, freed=0)
addresses = itertools.count(1 << 40, 1 << 40)


def log(**event):
    if history:
        events.append(dict(event, stream=0, frames=list(frames(sys._getframe(2)))))
        del events[: -history["max_entries"]]


def frames(frame):
    """Only those in a function called `forward`, so that other requests are like a backward pass's."""
    is_forward = frame.f_code.co_name == "forward"
    while frame and is_forward:
        yield dict(filename=frame.f_code.co_filename, line=frame.f_lineno, name=frame.f_code.co_name)
        frame = frame.f_back


def reserved(device=0):
    return sum(segment["total_size"] for segment in segments)


def empty(size):
    while deferred:
        deferred.pop()()
    size = max(size, SEGMENT)
    if reserved() + size > TOTAL:
        log(action="oom", size=size, device_free=TOTAL - reserved())
        for observer in observers:
            observer(0, size, TOTAL, 0)
        raise MemoryError("CUDA out of memory")
    address = next(addresses)
    counts["allocated"] += 1
    log(action="segment_alloc", addr=address, size=size)
    log(action="alloc", addr=address, size=size)
    block = dict(address=address, size=size, requested_size=size, state="active_allocated", frames=[])
    segments.append(dict(device=0, address=address, total_size=size, stream=0, segment_type="large", blocks=[block]))
    return Tensor(address, size)


def free(tensor):
    counts["freed"] += 1
    for action in "free_requested", "free_completed", "segment_free":
        log(action=action, addr=tensor.address, size=tensor.numel())
    segments[:] = [segment for segment in segments if segment["address"] != tensor.address]


class Tensor:
    is_cuda = is_leaf = requires_grad = True
    device = SimpleNamespace(index=0)
    grad = None

    def __init__(self, address, size):
        self.address = address
        self.untyped_storage = lambda: SimpleNamespace(data_ptr=lambda: address)
        self.numel, self.element_size = lambda: size, lambda: 1


class MemPool:
    def __init__(self, allocator=None, use_on_oom=False, no_split=False):
        self.id = (0, 1)


def snapshot():
    dumps.append(len(events))
    return dict(segments=segments, device_traces=[list(events)])


from . import autograd, nn, optim  # noqa: E402, F401

_C = SimpleNamespace(_cuda_attach_out_of_memory_observer=observers.append)
cuda = SimpleNamespace(
    _lazy_call=deferred.append,
    mem_get_info=lambda device: (TOTAL - reserved(), TOTAL),
    memory_reserved=reserved,
    get_device_properties=lambda device: SimpleNamespace(name="Fake GPU", total_memory=TOTAL),
    memory=SimpleNamespace(
        _record_memory_history=history.update,
        _snapshot=snapshot,
        memory_stats_as_nested_dict=lambda device: dict(allocation=dict(all=counts)),
        MemPool=MemPool,
    ),
)
