"""Runs the cells of a file in a real Jupyter kernel, and prints what each has shown, as JSON."""
import json
import sys

import nbformat
from nbclient import NotebookClient


def shown(output):
    return output.get("text") or output.get("ename") or output.data.get("text/html") or output.data["text/plain"]


with open(sys.argv[1]) as file:
    cells = [nbformat.v4.new_code_cell(source) for source in file.read().split("\n# %%\n")]
NotebookClient(nbformat.v4.new_notebook(cells=cells), allow_errors=True, kernel_name="python3").execute()
print(json.dumps(["\n".join(map(shown, cell.outputs)) for cell in cells]))
