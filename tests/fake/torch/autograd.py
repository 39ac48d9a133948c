import logging

from . import _C


def _tensor_or_tensors_to_tuple(tensors):
    return tensors


def backward(*tensors):
    _tensor_or_tensors_to_tuple(tensors)
    _C.free(_C.empty(1))


class graph:
    log = logging.getLogger(__name__)


class function:
    class BackwardCFunction:
        def apply(self):
            pass
