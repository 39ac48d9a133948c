"""The calls that the stand-in has for us. It is preloaded, so they are among the process's own."""

from __future__ import annotations

import atexit
import ctypes
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_uint64
from typing import Callable

from ..compiled import untraced

# Its calls keep the GIL, since none of them waits.
library = ctypes.PyDLL(None)


def is_loaded() -> bool:
    return hasattr(library, "vramscope_watch")


class StandIn:
    def __init__(self) -> None:
        # It goes up whenever a kernel from outside PyTorch is launched.
        self.clock = c_uint64.in_dll(library, "vramscope_clock")
        self.has_overflowed = c_bool.in_dll(library, "vramscope_has_overflowed")
        self.architecture = c_int32.in_dll(library, "vramscope_architecture")
        self.split_size = c_uint32.in_dll(library, "vramscope_split_size")
        self.last_exposed = library.vramscope_last_exposed
        self.last_exposed.argtypes, self.last_exposed.restype = [c_size_t, c_size_t], c_uint64
        self.used = library.vramscope_used
        self.used.argtypes, self.used.restype = [c_size_t], c_uint64
        self.blank = library.vramscope_blank
        self.blank.argtypes, self.blank.restype = [c_size_t, c_size_t], None

    def watch(self, at_doubt: Callable[[bytes, bytes], None], at_read: Callable[[int, int], None]) -> None:
        # They must outlive every call from C.
        self.callbacks = (
            CFUNCTYPE(None, c_char_p, c_char_p)(untraced(at_doubt)),
            CFUNCTYPE(None, c_size_t, c_size_t)(untraced(at_read)),
        )
        library.vramscope_watch(*self.callbacks)
        atexit.register(library.vramscope_watch, None, None)
