from . import _C


def backward(*tensors):
    _C.free(_C.empty(1))
