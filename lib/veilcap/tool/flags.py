"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from veilcap.errors import LIMITS

UP_TO = {name: f"From 1 to {limit}." for name, limit in LIMITS.items()}
Photos = Annotated[list[Path], Argument(metavar="PHOTO", help="Files, or folders of photos.", readable=False)]
KeyFile = Annotated[Path, Option("--key", metavar="KEY", help="A key file from `veilcap keygen`.")]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="A folder, or NAME.png for one photo.")]
Find = Annotated[list[str] | None, Option(metavar="KINDS", help="Any of faces,text,people.  [default: faces]")]
Force = Annotated[bool, Option("--force", help="Overwrite existing outputs. An input is never overwritten.")]
Jobs = Annotated[int | None, Option(metavar="N", help=f"Photos at a time. {UP_TO['jobs']}  [default: one a core]")]
ModelName = Annotated[str, Option(metavar="NAME|DIR", help="A shipped captioner, a checkpoint, or a model on the hub.")]
Beam = Annotated[int, Option(metavar="N", help=f"The width of the beam search; 1 is greedy. {UP_TO['beam']}")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
Steps = Annotated[int | None, Option(metavar="N", help=f"The most steps. {UP_TO['steps']}  [default: 200; paper: 100]")]
Bound = Annotated[int, Option(metavar="LEVELS", help=f"The largest change of a pixel (margin only). {UP_TO['bound']}")]
Seed = Annotated[int, Option(metavar="N", help=f"Seeds the weights, the batches and the masks: 0 to {2**32 - 1}.")]
