"""The notebooks run, warn of nothing and draw their pictures."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path):
    if "xeinfold.torch" in path.read_text("utf-8"):
        pytest.importorskip("torch")
    saved, fresh = nbformat.read(path, 4), NotebookClient(nbformat.read(path, 4)).execute()
    assert pictures(fresh) == pictures(saved) > 0
    assert [output.text for output in outputs(fresh) if output.get("name") == "stderr"] == []
    assert path.stat().st_size < 200_000
