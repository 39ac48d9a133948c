"""The hook of `vramscope record`. Every Python process of the job finds it through PYTHONPATH, however old it is."""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))

if sys.version_info >= (3, 8):
    from vramscope import startup

    startup.install(HERE)

# Make way for the `sitecustomize` that this one hides. If there is none, `site` expects the ImportError.
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
itself = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
