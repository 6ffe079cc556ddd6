"""A Slurm script for a batch: an array with a task for each row, and then the notebooks."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from veilcap.studies.lab import Lab
from veilcap.support.files import write_bytes
from veilcap.support.progress import log

SCRIPT = """#!/usr/bin/env bash
# Submit with `bash {name}`, followed by any options for sbatch, such as --partition=gpu
# --time=24:00:00. With AT_ONCE=4 before it, at most four rows run at a time.
#SBATCH --job-name=veilcap --requeue --open-mode=append --cpus-per-task=8 --mem=32G{gpu}
set -euo pipefail
cd {here}
rows=({rows})

if [ "${{1:-}}" = notebooks ]; then
    exec {run}{chosen}
elif [ -n "${{SLURM_ARRAY_TASK_ID:-}}" ]; then
    # A task that was pre-empted goes on from its last saved state.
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
    """Write the script for the lab's pending rows. `named` are the call's notebooks and sweeps."""
    if lab.profile != "demo" and lab.data_dir is None:
        log.warning("Without --data, each task will look for its corpus among the fetched ones.")
    if device == "auto" and lab.profile == "paper":
        device = "cuda"  # or a task would crawl on the CPU of a node whose GPU does not work

    flags = {
        "profile": lab.profile,
        "data": lab.data_dir,
        "runs": lab.runs_dir,
        "seed": lab.seed,
        "device": device,
    }
    command = [sys.executable, "-m", "veilcap", "run", *map(str, named)]
    command += [f"--{name}={value}" for name, value in flags.items() if value is not None]

    script = (lab.folder / "slurm" / "submit.sh").absolute()
    gpu = " --gpus=1" if device == "cuda" else ""
    rerun = " --rerun" if lab.rerun else ""
    chosen = "".join(f" --rows {shlex.quote(name)}" for name in lab.rows)
    text = SCRIPT.format(
        name=script.name,
        gpu=gpu,
        here=shlex.quote(str(Path.cwd())),
        rows=shlex.join(lab.pending()),
        run=shlex.join(command),
        chosen=chosen,
        rerun=rerun,
        logs=shlex.quote(str(script.parent)),
        script=shlex.quote(str(script)),
    )
    write_bytes(script, text.encode())
    return script
