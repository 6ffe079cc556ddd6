"""Write exercises.ipynb: the solutions, without what stands between their marks."""

import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode

FOLDER = Path(__file__).parents[1] / "exercises"
SOLUTION = re.compile(r"### BEGIN SOLUTION.*?### END SOLUTION", re.DOTALL)


def blanked() -> NotebookNode:
    notebook = nbformat.read(FOLDER / "solutions.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = SOLUTION.sub("raise NotImplementedError", cell.source)
        if cell.cell_type == "code":
            cell.outputs = []
            cell.execution_count = None
    return notebook


if __name__ == "__main__":
    nbformat.write(blanked(), FOLDER / "exercises.ipynb")
