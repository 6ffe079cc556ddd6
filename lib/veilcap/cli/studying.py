"""The commands `train`, `publish` and `fetch`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from veilcap.cli.captioning import Device


def train(
    row: Annotated[
        str, Argument(metavar="ROW-OR-SETTINGS-FILE", help="A row's name; for your own corpus, a YAML file.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="For the checkpoint and its record.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="The corpus's folder.")] = None,
    profile: Annotated[str, Option(metavar="demo|cpu|paper", help="The profile whose row it is.")] = "cpu",
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the weights, the batches and the masks.")] = 0,
    device: Device = "auto",
) -> None:
    """Train and test one captioner. The same command resumes it. It also runs under torchrun."""
    from veilcap.verbs import studying

    record = studying.train(row, data, output, profile=profile, seed=seed, device=device)
    scores = record["scores"]
    if os.environ.get("RANK", "0") == "0":
        echo(
            "On the test split: "
            + ", ".join(f"{name} {value:.1f}" for name, value in scores.items() if value is not None)
        )
        model = f"./{output}" if len(output.parts) == 1 else output  # a bare name could be a shipped captioner's
        echo(f"Kept epoch {record['best_epoch']}. Use it with --model {model}; its record is {output / 'record.json'}")


def publish(
    records: Annotated[list[Path], Argument(metavar="RECORD...", help="Files, or folders such as runs/cpu/records.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to.")] = Path("figures/records"),
) -> None:
    """Copy a run's records to those from which the figures are drawn."""
    from veilcap.verbs import studying

    for path in studying.publish(records, output):
        echo(path)


def fetch(
    what: Annotated[list[str] | None, Argument(metavar="[flickr8k] [glove] [models]", help="Default: all.")] = None,
) -> None:
    """Download data and pretrained models, for work offline."""
    from veilcap.verbs import studying

    studying.fetch(what or ("flickr8k", "glove", "models"))


COMMANDS: list[Callable[..., None]] = [train, publish, fetch]
