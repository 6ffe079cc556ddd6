"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from veilcap.support import limits
from veilcap.support.settings import in_words


def _help(text: str, allowed: object) -> str:
    return f"{text}: {in_words(allowed)}."


Photos = Annotated[
    list[Path], Argument(metavar="PHOTO", help="Files, or folders of photos.", readable=False)
]
KeyFile = Annotated[
    Path | None, Option(metavar="FILE", help="A key from `veilcap keygen`, age or SSH.")
]
Passphrase = Annotated[
    bool, Option("--passphrase", help="Ask for a passphrase, in the place of a key.")
]
Recursive = Annotated[
    bool, Option("--recursive", "-r", help="Enter the folders inside, and keep their tree.")
]
SkipExisting = Annotated[
    bool, Option("--skip-existing", help="Even with --force, leave what is up to date.")
]
Sensitivity = Annotated[
    float, Option(metavar="0..1", help="Higher misses fewer faces, and gives more false boxes.")
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="X,Y,W,H", help="In one photo, leave this face clear; may be repeated."),
]
Output = Annotated[
    Path, Option("--output", "-o", metavar="DIR", help="A folder, or a file's name for one photo.")
]
Force = Annotated[
    bool, Option("--force", help="Overwrite existing outputs. An input is never overwritten.")
]
Jobs = Annotated[
    int | None,
    Option(metavar="N", help=_help("Photos at a time, by default one a core", limits.JobCount)),
]
ModelName = Annotated[
    str,
    Option(metavar="NAME|DIR", help="A shipped captioner, a checkpoint, or a model on the hub."),
]
Beam = Annotated[
    int,
    Option(
        metavar="N", help=_help("The width of the beam search, where 1 is greedy", limits.BeamWidth)
    ),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
Steps = Annotated[
    int | None,
    Option(metavar="N", help=_help("The most steps, by default the method's", limits.StepCount)),
]
Bound = Annotated[
    int,
    Option("--bound", "--strength", metavar="LEVELS", help="A pixel's largest change, up to 255."),
]
Seed = Annotated[
    int,
    Option(metavar="N", help=_help("Seeds the weights, batches and masks", limits.SeedNumber)),
]
