"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

Photos = Annotated[list[Path], typer.Argument(metavar="PHOTO", help="Files, or folders of photos.", readable=False)]
KeyFile = Annotated[Path, typer.Option("--key", metavar="KEY", help="A key file from `veilcap keygen`.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A folder, or NAME.png for one photo.")]
Find = Annotated[list[str] | None, typer.Option(metavar="KINDS", help="Any of faces,text,people.  [default: faces]")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing outputs. An input is never overwritten.")]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Photos at a time.  [default: one for each core]")]
ModelName = Annotated[str, Option(metavar="NAME|DIR", help="A shipped captioner, a checkpoint, or a model on the hub.")]
Beam = Annotated[int, Option(metavar="N", min=1, help="The width of the beam search; 1 is greedy.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
