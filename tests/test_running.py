"""Notebooks in a batch: their parameters, `veilcap run`, and plain papermill."""

import os
import sys
from pathlib import Path

import nbformat
import papermill
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from papermill.translators import PythonTranslator

import veilcap
from veilcap.cli import main
from veilcap.errors import UsageError, VeilcapError
from veilcap.studies import parameters
from veilcap.studies.lab import STUDIES
from veilcap.studies.notebooks import open_lab
from veilcap.tool import runner

DEFAULTS = 'profile = "demo"\ndata_dir = ""\ndevice = "cpu"\nseed = 0\nruns_dir = ""\n'
STUDY = DEFAULTS + "rows = []\nrerun = False\nrate = 0.1\nsizes = [1, 2]\n"


def write(path, *sources, defaults=DEFAULTS):
    cells = [new_code_cell(defaults, metadata={"tags": ["parameters"]}), *map(new_code_cell, sources)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    return path


def after(*cells):
    """A kernel's namespace once it has run the cells."""
    namespace = {"_ih": ["", *cells]}
    for cell in cells:
        exec(cell, namespace)
    return namespace


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["veilcap", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("passed", "message"),
    [
        ({"sede": 1}, "did you mean 'seed'"),
        ({"rerun": "false"}, "True or False"),
        ({"rate": "1e-4"}, "1.0e-4"),
        ({"seed": True}, "whole number"),
        ({"seed": 1.5}, "whole number"),
        ({"data_dir": 2024}, "text"),
        ({"sizes": [1, "2"]}, "each item"),
        ({"rows": [1]}, "each item"),
    ],
)
def test_a_wrong_parameter_fails(passed, message):
    with pytest.raises(UsageError, match=message):
        parameters.check(after(STUDY, PythonTranslator.codify(passed)))


@pytest.mark.parametrize("passed", [{}, {"rate": 1}, {"rows": "a,b"}, {"rows": ["a"]}, {"rerun": True, "seed": 3}])
def test_a_right_parameter_passes(passed):
    parameters.check(after(STUDY, PythonTranslator.codify(passed)))


def test_a_reader_may_edit_the_parameters_cell_and_run_it_again():
    parameters.check(after(STUDY, "other = 1", STUDY + "photo = 'mine.png'"))


def test_the_notebooks_folder_shares_the_projects_runs(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "notebooks").mkdir()
    from_the_top = open_lab(after(DEFAULTS)).folder.resolve()
    monkeypatch.chdir("notebooks")
    assert open_lab(after(DEFAULTS)).folder.resolve() == from_the_top == tmp_path.resolve() / "runs/demo"


def test_plain_papermill_fails_on_a_misspelt_name(tmp_path):
    path = write(tmp_path / "a.ipynb", "from veilcap.studies.parameters import check\ncheck(globals())")
    with pytest.raises(papermill.PapermillExecutionError, match="did you mean 'seed'"):
        papermill.execute_notebook(path, tmp_path / "out.ipynb", {"sede": 1}, progress_bar=False)


def test_a_run_names_the_failing_cell_and_picks_up_there(tmp_path, monkeypatch, capfd):
    foreign = tmp_path / "jupyter/kernels/python3/kernel.json"
    foreign.parent.mkdir(parents=True)
    foreign.write_text('{"argv": ["no-such-python"], "display_name": "Another environment"}')
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    first = write(tmp_path / "{first}.ipynb", "with open('count', 'a') as file:\n    file.write(str(seed))")
    second = write(tmp_path / "second.ipynb", "open('input').close()")

    assert command(monkeypatch, "run", first, second, "--seed", 7) == 1
    error = capfd.readouterr().err.splitlines()[-1]
    assert error.startswith("error: second.ipynb failed in cell [3]: FileNotFoundError")

    Path("input").touch()
    assert command(monkeypatch, "run", first, second, "--seed", 7) == 0
    assert os.path.normpath("runs/demo/second.seed7.ipynb") in capfd.readouterr().out
    assert Path("count").read_text() == "7"
    assert not list(Path("runs/demo").glob(".unfinished*"))


def test_leaving_early_is_a_failure(tmp_path):
    with pytest.raises(VeilcapError, match="stopped early"):
        veilcap.run(write(tmp_path / "a.ipynb", "raise SystemExit(0)", "print('never')"))


@pytest.mark.parametrize(
    "arguments",
    [["nothing"], ["--profile", "huge"], ["--device", "tpu"], ["--seed", "-1"], ["--rows", "nothing", "--dry-run"]],
)
def test_a_wrong_call_exits_with_2_before_anything_runs(arguments, monkeypatch, capsys):
    assert command(monkeypatch, "run", *arguments) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not list(Path().rglob("*.ipynb"))


def test_a_dry_run_lists_the_rows_asked_for(monkeypatch, capsys):
    assert command(monkeypatch, "run", "--rows", "original", "blocked", "--dry-run") == 0
    assert {line.rpartition("/")[2] for line in capsys.readouterr().out.splitlines()} == {"original", "blocked"}


def test_a_dry_run_keeps_to_the_rows_of_the_notebooks_named():
    def rows(*notebooks):
        return set(veilcap.run(notebooks, profile="cpu", rerun=True, dry_run=True))

    assert rows() == {f"{name}/{row}" for name, study in STUDIES.items() for row in study.rows("cpu")}
    assert rows("01") == set() and rows("03") == {"captioning/dual-stream"} and rows("10") == {"captioning/blocked"}
    assert "captioning/tune-all" in rows("04") - rows("05")
    assert "captioning/full-aes" in rows("09") and "captioning/baseline" not in rows("09")


@pytest.mark.parametrize("name", ["11", "figures", "11_figures", "11_figures.ipynb"])
def test_a_notebook_is_found_by_number_or_name(name):
    assert runner.find(name).name == "11_figures.ipynb"


def test_a_dry_run_reads_calls_as_python_does(tmp_path):
    cells = ['%time x = 1\nlab.run("captioning", names=["original"])', '# lab.run("timing")\nlab.run("breaks", None)']
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), tmp_path / "a.ipynb")
    breaks = {f"breaks/{row}" for row in STUDIES["breaks"].rows("cpu")}
    assert runner.rows(tmp_path / "a.ipynb", "cpu") == {"captioning/original", *breaks}


def test_every_public_name_is_there_and_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs/reference.md").read_text("utf-8")
    assert all(f"`{getattr(veilcap, name).__name__}`" in reference for name in veilcap.__all__)
