"""Run each notebook and save it with its outputs. The README's picture is the first of the smoothing notebook."""

import base64
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent

for path in sorted(HERE.glob("*.ipynb")):
    nbformat.write(NotebookClient(nbformat.read(path, 4), record_timing=False).execute(), path)

cell = next(cell for cell in nbformat.read(HERE / "2-smoothing.ipynb", 4).cells if cell.get("outputs"))
(HERE.parent / "docs" / "smoothing.png").write_bytes(base64.b64decode(cell.outputs[0].data["image/png"]))
