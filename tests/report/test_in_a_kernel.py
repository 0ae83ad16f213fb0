"""Reports as a notebook shows them."""

import nbformat
from nbclient import NotebookClient

CELL = """
import monai.transforms as T, torch, voxlint, voxlint.runtime.progress

voxlint.runtime.progress.SECONDS_HIDDEN = -1
steps = [T.Lambdad("image", lambda x: x + 1), T.Lambdad("image", lambda x: x * 1)]
"""
SHOWN = 'voxlint.check_pipeline(steps, None, [{"image": torch.rand(1, 8, 8)} for _ in range(3)])'


def test_lambdas_show_their_text_and_progress_leaves_no_error_box(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in (CELL, SHOWN)])
    NotebookClient(notebook, timeout=300, extra_arguments=["--ip=127.0.0.1"]).execute()
    *printed, shown = notebook.cells[1].outputs
    assert {output.name for output in printed} == {"stdout"}
    assert all(f"lambda x: x {sign} 1" in text for sign in "+*" for text in shown.data.values())
