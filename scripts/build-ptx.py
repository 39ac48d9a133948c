#!/usr/bin/env python3
"""Compiles assets/kernels.cu to assets/kernels.ptx, which check-ptx.sh then assembles. It needs no GPU, only:

    pip install nvidia-cuda-nvrtc-cu12==12.1.105
"""
import ctypes
import re
import sys
from pathlib import Path

import nvidia  # type: ignore[import-not-found]

ASSETS = Path(__file__).resolve().parents[1] / "assets"
WHEELS = Path(list(nvidia.__path__)[0])
# The driver compiles PTX for any later card. A fused multiply-add rounds once, and would differ from the simulator.
OPTIONS = [b"--gpu-architecture=compute_50", b"--fmad=false"]
# The compiler writes its own version, which older drivers refuse. The kernels use nothing newer than this.
VERSION = ".version 6.0"

libraries = WHEELS / "cuda_nvrtc/lib"
ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so*"))))
nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
program = ctypes.c_void_p()


def fetch(what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


nvrtc.nvrtcCreateProgram(ctypes.byref(program), (ASSETS / "kernels.cu").read_bytes(), b"kernels.cu", 0, None, None)
if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)):
    sys.exit(fetch("ProgramLog"))
ptx = ASSETS / "kernels.ptx"
ptx.write_text(re.sub(r"(?m)^\.version .*", VERSION, fetch("PTX")))
print(f"wrote {ptx.name}")
