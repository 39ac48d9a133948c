"""The allocator. A test may change `TOTAL` and `during_snapshot`, and read `snapshots`."""
import contextlib
import itertools
import sys
from collections import Counter, deque
from threading import RLock
from types import SimpleNamespace

SEGMENT, TOTAL = 2 << 20, 4 << 20
DisableTorchFunction = contextlib.nullcontext
deferred, observers, snapshots, during_snapshot = [], [], [], []
segments, frames_by_line = {}, {}
rings = [deque(maxlen=0), deque(maxlen=0)]
counts, busy = [Counter(), Counter()], [Counter(), Counter()]
peaks = [0, 0]
addresses = itertools.count(1 << 40, 1 << 32)
lock = RLock()
is_initialized = False
_cuda_attach_out_of_memory_observer = observers.append


class Tensor:
    is_cuda = is_leaf = requires_grad = True
    _python_dispatch = is_nested = False
    _version = 0
    grad = grad_fn = _base = None
    dtype = "torch.uint8"

    def __init__(self, address, size, device):
        self.address, self.device = address, SimpleNamespace(index=device)
        self.untyped_storage = lambda: SimpleNamespace(data_ptr=lambda: address, nbytes=lambda: size)
        self.shape = (size,)
        self.numel, self.element_size, self.is_inference = lambda: size, lambda: 1, lambda: False


def stack():
    """Only of a function called `forward`, so that other requests are like a backward pass's."""
    frame, frames = sys._getframe(2), []
    is_forward = frame.f_code.co_name == "forward"
    while frame and is_forward:
        line = dict(filename=frame.f_code.co_filename, line=frame.f_lineno, name=frame.f_code.co_name)
        frames.append(frames_by_line.setdefault(tuple(line.values()), line))
        frame = frame.f_back
    return frames


def log(device, frames, action, size, **more):
    counts[device][action] += size if action.startswith("segment") else 1
    rings[device].append(dict(action=action, size=size, stream=0, frames=frames, **more))


def empty(size, device=0, pool=(0, 0)):
    global is_initialized
    is_initialized = True
    while deferred:
        deferred.pop(0)()
    size, frames = max(size, SEGMENT), stack()
    with lock:
        if busy[device]["bytes"] + size <= TOTAL:
            address = next(addresses)
            log(device, frames, "segment_alloc", size, addr=address)
            log(device, frames, "alloc", size, addr=address)
            block = dict(address=address, size=size, requested_size=size, state="active_allocated", frames=frames)
            segment = dict(device=device, address=address, total_size=size, stream=0, segment_type="large")
            segments[address] = dict(segment, segment_pool_id=pool, blocks=[block])
            busy[device].update(bytes=size, blocks=1)
            peaks[device] = max(peaks[device], busy[device]["bytes"])
            return Tensor(address, size, device)
        log(device, frames, "oom", size, device_free=TOTAL - busy[device]["bytes"])
    for observer in observers:
        observer(device, size, TOTAL, 0)
    raise MemoryError("CUDA out of memory")


def free(tensor):
    frames = stack()
    with lock:
        for action in "free_requested", "free_completed", "segment_free":
            log(tensor.device.index, frames, action, tensor.numel(), addr=tensor.address)
        del segments[tensor.address]
        busy[tensor.device.index].subtract(bytes=tensor.numel(), blocks=1)


def _current_autograd_node():
    return None


def _cuda_getDeviceCount():
    return len(rings)


def _cuda_setMemoryFraction(fraction, device):
    pass


def _cuda_memoryStats(device):
    def stat(allocated, freed, current):
        return dict(all=dict(allocated=counts[device][allocated], freed=counts[device][freed], current=busy[device][current]))

    with lock:
        allocation, active = stat("alloc", "free_requested", "blocks"), stat("alloc", "free_completed", "blocks")
        reserved = stat("segment_alloc", "segment_free", "bytes")
        requested = dict(all=dict(peak=peaks[device]))
        return dict(allocation=allocation, active=active, reserved_bytes=reserved, requested_bytes=requested, num_ooms=counts[device]["oom"])


def _cuda_resetAccumulatedMemoryStats(device):
    counts[device].clear()


def _cuda_resetPeakMemoryStats(device):
    peaks[device] = busy[device]["bytes"]


def _cuda_isHistoryEnabled():
    return rings[0].maxlen > 0


def _cuda_record_memory_history(enabled, max_entries, clear_history):
    with lock:
        rings[:] = [deque([] if clear_history else ring, max_entries if enabled else 0) for ring in rings]


def _cuda_record_memory_history_legacy(*arguments):
    _cuda_record_memory_history(True, 1, True)


def _cuda_memorySnapshot(which):
    hasattr(sys.modules["torch"], "_inductor")
    pool, with_traces = (which[:2], which[2:] != (False,)) if which else ((0, 0), True)
    with lock:
        snapshots.append(which)
        traces = [[dict(event) for event in ring] for ring in rings] if with_traces else []
        snapshot = dict(segments=[] if any(pool) else list(segments.values()), device_traces=traces)
    while during_snapshot:
        during_snapshot.pop()()
    return snapshot
