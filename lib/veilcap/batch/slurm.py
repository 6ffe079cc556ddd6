"""Planning a batch: how long its rows will take, and a Slurm script for them."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from veilcap.studies import store
from veilcap.studies.lab import Lab
from veilcap.studies.records import flat
from veilcap.studies.rows import plain
from veilcap.support.files import write_bytes
from veilcap.support.progress import log

SCRIPT = """#!/usr/bin/env bash
# Submit with `bash {name}`, followed by any options for sbatch, such as --partition=gpu --time=24:00:00.
# With AT_ONCE=4 before it, at most four rows run at a time.
#SBATCH --job-name=veilcap --requeue --open-mode=append --cpus-per-task=8 --mem=32G{gpu}
set -euo pipefail
cd {here}
rows=({rows})

if [ "${{1:-}}" = notebooks ]; then
    exec {run}{chosen}
elif [ -n "${{SLURM_ARRAY_TASK_ID:-}}" ]; then  # a task that was pre-empted goes on from its last saved state
    exec {run}{rerun} --rows-only --rows "${{rows[$SLURM_ARRAY_TASK_ID]}}"
fi
after=()
if [ ${{#rows[@]}} != 0 ]; then
    tasks=0-$((${{#rows[@]}} - 1))${{AT_ONCE:+%$AT_ONCE}}
    array=$(sbatch --parsable --output={logs}/%A_%a.log "$@" --array="$tasks" {script})
    after=(--dependency="afterok:${{array%%;*}}" --kill-on-invalid-dep=yes)
    echo "Submitted the rows as job ${{array%%;*}}"
fi
sbatch --output={logs}/%j_notebooks.log "$@" ${{after[@]+"${{after[@]}}"}} {script} notebooks
"""


def write_script(lab: Lab, named: Sequence[Path], device: str) -> Path:
    """A task for each row still to do, and after them all a job that executes the notebooks."""
    if lab.profile != "demo" and lab.data_dir is None:
        log.warning("Without --data, each task will look for its corpus among the fetched ones.")
    if (device, lab.profile) == (
        "auto",
        "paper",
    ):  # on a node whose GPU does not work, a task would crawl on the CPU
        device = "cuda"
    flags = {
        "profile": lab.profile,
        "data": lab.data_dir,
        "runs": lab.runs_dir,
        "seed": lab.seed,
        "device": device,
    }
    run = [sys.executable, "-m", "veilcap", "run", *map(str, named)]
    run += [f"--{name}={value}" for name, value in flags.items() if value is not None]
    script = (lab.folder / "slurm" / "submit.sh").absolute()
    paths = {"here": Path.cwd(), "script": script, "logs": script.parent}
    text = SCRIPT.format(
        name=script.name,
        gpu=" --gpus=1" * (device == "cuda"),
        rows=shlex.join(lab.pending()),
        run=shlex.join(run),
        rerun=" --rerun" * lab.rerun,
        chosen="".join(f" --rows {shlex.quote(name)}" for name in lab.rows),
        **{name: shlex.quote(str(path)) for name, path in paths.items()},
    )
    write_bytes(script, text.encode())
    return script


def seconds_for(lab: Lab, names: Sequence[str]) -> dict[str, float]:
    """For each "study/row", the time of its study's most similar record in this profile, scaled to its length.

    A row is left out if no record there has its backbone and size of picture, which can change the time tenfold.
    """
    folders = [
        folder
        for folder in (lab.folder / "records", store.PUBLISHED / lab.profile)
        if folder.exists()
    ]
    records, found = store.gather(folders).values(), {}
    timed = [(flat(store.completed(each["settings"])), each) for each in records]
    for name in names:
        study, _, row = name.partition("/")
        ours = flat(plain(lab.row(study, row)))
        costly = ours.keys() & {
            f"{of}model.{each}" for of in ("", "trained.") for each in ("backbone", "size")
        }
        in_study = [
            (settings, record["seconds"]) for settings, record in timed if record["study"] == study
        ]
        if alike := [
            each for each in in_study if all(each[0].get(key) == ours[key] for key in costly)
        ]:
            theirs, found[name] = max(alike, key=lambda each: len(each[0].items() & ours.items()))
            for length in (
                ours.keys() & theirs.keys() & {"training.epochs", "photos", "targets_each"}
            ):
                found[name] *= ours[length] / theirs[length]
    return found
