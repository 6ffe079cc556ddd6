"""`veilcap run --slurm`, with a stand-in for sbatch that notes its calls. The tasks run here."""

import logging
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from small_training import Killed

import veilcap
from veilcap.batch.planning import seconds_for
from veilcap.studies.lab import Lab
from veilcap.support.progress import log
from veilcap.training import loop

needs_bash = pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")


@pytest.fixture(autouse=True)
def sweep(tmp_path, monkeypatch):
    folder = tmp_path / "it's $here"
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("sweep.yaml").write_text(
        "mine:\n  base: blocked\n  corpus: any\n  epochs: 2\n  grid: {width: [16, 32]}"
    )


def submitted(script, folder):
    """The arguments of each call of sbatch."""
    sbatch = folder / "sbatch"
    sbatch.write_text('#!/usr/bin/env bash\necho "${@@Q}" >> "$0.log"\necho "41;cluster"')
    sbatch.chmod(0o755)
    path = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", script, "--partition=gpu"], env=os.environ | path, check=True, cwd=folder
    )
    calls = [shlex.split(line) for line in (folder / "sbatch.log").read_text().splitlines()]
    (folder / "sbatch.log").unlink()
    return calls


@needs_bash
def test_each_task_does_one_row_and_a_preempted_one_resumes(scenes, tmp_path, monkeypatch):
    (script,) = veilcap.run("sweep.yaml", data=scenes, slurm=True)
    array, last = submitted(script, tmp_path)
    assert {"--array=0-1", "--partition=gpu"} <= set(array) and array[-1] == script
    assert "--dependency=afterok:41" in last and last[-2:] == [script, "notebooks"]

    def preempt(model, inputs, beam):
        if next(epochs) == 2:
            raise Killed
        return real(model, inputs, beam)

    real, epochs = loop.caption_all, iter((1, 2))
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(loop, "caption_all", preempt)
        veilcap.run("sweep.yaml", data=scenes, rows="mine-width-32", rows_only=True)
    task = os.environ | {"SLURM_ARRAY_TASK_ID": "1"}
    said = subprocess.run(
        ["bash", script], env=task, check=True, cwd=tmp_path, capture_output=True, text=True
    ).stderr
    assert "epoch 2 of 2" in said and "epoch 1 of 2" not in said
    assert veilcap.run("sweep.yaml", data=scenes, dry_run=True) == ["captioning/mine-width-16"]

    subprocess.run(["bash", script, "notebooks"], check=True, cwd=tmp_path)
    ((*_, only),) = submitted(*veilcap.run("sweep.yaml", data=scenes, slurm=True), tmp_path)
    assert only == "notebooks"


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_script_for_gpus_is_written_on_a_machine_without_one(device):
    text = Path(*veilcap.run("03", profile="paper", device=device, slurm=True)).read_text()
    assert "--gpus=1" in text and "--device=cuda" in text and "rows=(captioning/proposed)" in text


def test_the_time_is_that_of_the_most_similar_record_at_this_length():
    lab = Lab("cpu")
    lab.define("captioning", {"longer": lab.row("captioning", "blocked").but(epochs=10)})
    recorded = veilcap.results(study="captioning").query("row == 'blocked'").seconds
    assert seconds_for(lab, ["captioning/longer"])["captioning/longer"] in list(2 * recorded)


def test_a_record_of_smaller_pictures_gives_no_estimate():
    lab = Lab("cpu")
    cell = lab.row("attacks", "say-ort-model-alpha1")
    lab.define(
        "attacks",
        {"same": cell.but(alpha=2), "larger": cell.but(trained=cell.trained.but(size=320))},
    )
    assert list(seconds_for(lab, ["attacks/same", "attacks/larger"])) == ["attacks/same"]


def test_a_dry_run_says_when_it_has_no_estimate(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    with caplog.at_level(logging.INFO, log.name):
        veilcap.run("03", profile="paper", dry_run=True)
    assert "No estimate for 1 of them" in caplog.text and "Roughly" not in caplog.text
