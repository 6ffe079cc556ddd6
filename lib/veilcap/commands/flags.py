"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from veilcap.support.errors import LIMITS

UP_TO = {name: f"From 1 to {limit}." for name, limit in LIMITS.items()}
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
    bool, Option("--skip-existing", help="Continue a run: leave the outputs that are there.")
]
Sensitivity = Annotated[
    float, Option(metavar="0..1", help="Higher misses fewer faces, and gives more false boxes.")
]
Keep = Annotated[
    list[str] | None, Option(metavar="X,Y,W,H", help="Leave this face clear; may be repeated.")
]
Output = Annotated[
    Path, Option("--output", "-o", metavar="DIR", help="A folder, or a file's name for one photo.")
]
Find = Annotated[
    list[str] | None, Option(metavar="KINDS", help="Any of faces,text,people.  [default: faces]")
]
Force = Annotated[
    bool, Option("--force", help="Overwrite existing outputs. An input is never overwritten.")
]
Jobs = Annotated[
    int | None,
    Option(metavar="N", help=f"Photos at a time. {UP_TO['jobs']}  [default: one a core]"),
]
ModelName = Annotated[
    str,
    Option(metavar="NAME|DIR", help="A shipped captioner, a checkpoint, or a model on the hub."),
]
Beam = Annotated[
    int, Option(metavar="N", help=f"The width of the beam search; 1 is greedy. {UP_TO['beam']}")
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
Steps = Annotated[
    int | None, Option(metavar="N", help=f"The most steps. {UP_TO['steps']}  [default: by method]")
]
Bound = Annotated[
    int,
    Option("--bound", "--strength", metavar="LEVELS", help="A pixel's largest change, up to 255."),
]
Seed = Annotated[
    int,
    Option(metavar="N", help=f"Seeds the weights, the batches and the masks: 0 to {2**32 - 1}."),
]
