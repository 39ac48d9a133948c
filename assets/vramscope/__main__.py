"""`python -m vramscope`, for where pip's scripts are not on the PATH."""

import os
import sys

from .binary import find

if __name__ == "__main__":
    os.execv(find(), ["vramscope", *sys.argv[1:]])
