"""Run each notebook, and save it with its outputs."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

for path in sorted(Path(__file__).parent.glob("*.ipynb")):
    nbformat.write(NotebookClient(nbformat.read(path, 4), record_timing=False).execute(), path)
