"""Reads a running frame's variables, and leaves no trace of that.

Before Python 3.13, to read `f_locals` fills a dict that the frame keeps, and that `locals()` and `vars()` give out. If
the program has that dict, it would see it change. If not, the dict would keep tensors alive after their `del`.
"""

from __future__ import annotations

import ctypes
import inspect
import sys
from types import FrameType
from typing import Any

# A frame's globals, builtins and locals are among so many words at its start.
WORDS = 9


def variables(frame: FrameType) -> dict[str, Any]:
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if sys.version_info >= (3, 13) or not is_function:
        scope = frame.f_locals
        # That of a class's body or of `exec` may be any mapping.
        return dict(scope) if is_function or type(scope) is dict else {}
    # It would also undo what a debugger has assigned.
    if frame.f_trace or is_dict_in_use(frame):
        return {}
    left = frame.f_locals
    copy = dict(left)
    left.clear()
    return copy


def is_dict_in_use(frame: FrameType) -> bool:
    """Python cannot be asked without filling it, so this looks into the frame. An unknown layout gives True."""
    words = (ctypes.c_size_t * WORDS).from_address(id(frame))
    names = [id(frame.f_builtins), id(frame.f_globals)]
    if sys.version_info >= (3, 11):
        # The object only points to the interpreter's own frame, after its header and `f_back`.
        header = object.__basicsize__ // ctypes.sizeof(ctypes.c_size_t)
        words = (ctypes.c_size_t * WORDS).from_address(words[header + 1])
        names.reverse()
    addresses = [words[index + 2] for index in range(WORDS - 2) if words[index : index + 2] == names]
    if not addresses:
        return True
    if not addresses[0]:
        return False
    # An object starts with its count of references, of which the frame has one.
    is_shared = ctypes.c_ssize_t.from_address(addresses[0]).value > 1
    return is_shared or bool(ctypes.cast(addresses[0], ctypes.py_object).value)
