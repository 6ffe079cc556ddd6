"""How `figures` finds the cells that draw, on a made-up course whose notebooks a reader edits."""

import nbformat
import pytest
from command_line import command
from made_up import captioning, stored
from nbformat.v4 import new_code_cell, new_notebook

import veilcap
from veilcap.support import course
from veilcap.support.errors import UsageError, VeilcapError

IMPORTS = """
import pandas as pd
from matplotlib.figure import Figure
from veilcap.report.tables import Table
"""
PREPARE = "table = Table('A title', pd.DataFrame({'a': [1]}))"


def write(stem, *cells):
    """Each cell is its source and then its tags. They follow the usual first cells."""
    start = [("profile = 'demo'", "parameters"), (IMPORTS,), (PREPARE, "figures")]
    made = [new_code_cell(source, metadata={"tags": tags}) for source, *tags in [*start, *cells]]
    nbformat.write(new_notebook(cells=made), course.find_notebook(stem))


def exhibiting(name):
    return f"lab.exhibit('{name}', table)", "figures", f"exhibit:{name}"


@pytest.fixture(autouse=True)
def _small_course(tmp_path, monkeypatch):
    stored(tmp_path / "records", captioning("blocked", 30))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(course, "ROOT", tmp_path)
    monkeypatch.setattr(course, "NOTEBOOKS", ("01_a", "02_b", "03_c"))
    (tmp_path / "notebooks").mkdir()
    write("a", exhibiting("first"))
    write("b", exhibiting("second"))
    write("c", exhibiting("third"))


def tables_in(folder):
    return {path.stem for path in folder.glob("*.tex")}


def test_only_the_tagged_cells_run_and_only_as_far_as_needed(tmp_path):
    write("b", ("1 / 0",), exhibiting("second"), ("1 / 0", "figures"))
    written = veilcap.figures("records", "out", only="second")
    assert [path.name for path in written] == ["second.md", "second.tex"]
    with pytest.raises(UsageError, match="exhibit:secnod; there are second"):
        veilcap.figures("records", "out", only="secnod")


def test_a_cell_may_leave_out_a_figure_that_its_profile_lacks(tmp_path):
    source = "if profile == 'paper':\n    lab.exhibit('second', table)"
    write("b", (source, "figures", "exhibit:second"))
    veilcap.figures("records", "out")
    assert tables_in(tmp_path / "out") == {"first", "third"}


BAD_TITLE = "figure = Figure()\nfigure.suptitle('$^$')\nlab.exhibit('second', figure)"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (("1 / 0", "figures"), "begins '1 / 0': ZeroDivisionError"),
        (("for", "figures"), "begins 'for': SyntaxError"),
        (("raise SystemExit", "figures"), "SystemExit"),
        ((BAD_TITLE, "figures", "exhibit:second"), "ValueError"),
        (("lab.exhibit('second', table)", "figures"), "lacks the tag exhibit:second"),
        (("lab.exhibit('second', table)",), "needs the tags figures and exhibit:NAME"),
        (("lab.exhibit('second', table)", "exhibit:second"), "needs the tags figures"),
        (("table", "figures", "exhibit:second"), "does not exhibit 'second'"),
        (exhibiting("first"), "'first' is a name in 01_a.ipynb too"),
    ],
)
def test_a_broken_cell_costs_only_its_notebooks_figures(tmp_path, cell, message):
    write("b", cell)
    with pytest.raises(VeilcapError, match=rf"02_b\.ipynb.*{message}"):
        veilcap.figures("records", "out")
    assert tables_in(tmp_path / "out") == {"first", "third"}
    assert "`third`" in (tmp_path / "out/README.md").read_text("utf-8")


def test_each_missing_or_unreadable_notebook_is_named(tmp_path, monkeypatch, capsys):
    course.find_notebook("a").unlink()
    course.find_notebook("b").write_text("")
    assert command(monkeypatch, "figures", "--records", "records", "-o", "out") == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert "01_a.ipynb: No such file" in error and "02_b.ipynb: not a notebook" in error
    assert tables_in(tmp_path / "out") == {"third"}

    assert len(veilcap.figures("records", "out", only="third")) == 2
    with pytest.raises(VeilcapError, match=r"exhibit:first.*01_a\.ipynb"):
        veilcap.figures("records", "out", only="first")
