"""The commands `caption` and `cloak`."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from veilcap.cli.protecting import Force, Output, Photos
from veilcap.errors import UsageError

Model = Annotated[str, Option(metavar="NAME|DIR", help="A shipped captioner, a checkpoint, or a model on the hub.")]
Beam = Annotated[int, Option(metavar="N", min=1, help="The width of the beam search; 1 is greedy.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|mps", help="Where the model runs.")]
_VERDICTS = {
    "cloaked": "goal met: PSNR {done.psnr:.1f} dB, at step {done.steps}",
    "needed no change": "goal met already: the picture is unchanged",
    "missed": "goal MISSED at step {done.steps}: this file does not hold the cloak; try more --steps, with --force",
}


def caption(
    photos: Photos,
    model: Model = "default",
    beam: Beam = 3,
    as_json: Annotated[bool, Option("--json", help="Print a list of files and captions.")] = False,
    device: Device = "auto",
) -> None:
    """Describe plain or protected photos. It never needs the key."""
    from veilcap.verbs.captioning import caption_files

    captions, failed = [], False
    for outcome in caption_files(photos, model, beam=beam, device=device):
        if outcome.value is None:
            failed = True
        elif as_json:
            captions.append({"file": str(outcome.photo), "caption": outcome.value})
        else:
            typer.echo(f"{typer.format_filename(outcome.photo)}: {outcome.value}")
    if as_json:
        typer.echo(json.dumps(captions))
    raise typer.Exit(int(failed))


def cloak(
    photos: Photos,
    output: Output,
    say: Annotated[str | None, Option(metavar="SENTENCE", help="Make this the caption.")] = None,
    add: Annotated[list[str] | None, Option(metavar="WORD", help="Make this word appear; may be repeated.")] = None,
    hide: Annotated[list[str] | None, Option(metavar="WORD", help="Make it and similar words go; likewise.")] = None,
    scramble: Annotated[bool, Option("--scramble", help="Leave no meaningful word of the caption.")] = False,
    model: Model = "default",
    survive: Annotated[str, Option(metavar="jpeg", help="Hold after JPEG coding and rescaling too.")] = "",
    method: Annotated[str, Option(metavar="margin|paper", help="Our attack, or paper 2's.")] = "margin",
    steps: Annotated[int | None, Option(metavar="N", min=1, help="The most steps.  [default: 200; paper: 100]")] = None,
    bound: Annotated[int, Option(metavar="LEVELS", help="The largest change of a pixel, of 255 (margin only).")] = 16,
    similar: Annotated[Path | None, Option(metavar="FILE", help="More groups of similar words, one a line.")] = None,
    no_similar: Annotated[bool, Option("--no-similar", help="Hide only the words named.")] = False,
    beam: Beam = 3,
    device: Device = "auto",
    force: Force = False,
) -> None:
    """Change photos slightly, so that a captioner says what you choose.

    A cloak is made against one known model. Do not count on it to fool any other.
    """
    from veilcap.attacks.goals import Hide
    from veilcap.attacks.optimisers import AttackSettings
    from veilcap.verbs.cloaking import cloak_files, make_goal

    if similar and no_similar:
        raise UsageError("give --similar or --no-similar, not both")
    goal = make_goal(say, add or (), hide or (), scramble, similar or not no_similar)
    settings, tally = AttackSettings(method, steps or 0, beam, bound=bound, survive=survive), Counter[str]()
    if isinstance(goal, Hide):
        typer.echo(f"hiding: {', '.join(dict.fromkeys(goal.keywords + goal.similar))}")
    for outcome in cloak_files(photos, output, goal, settings, model, device, force):
        if (done := outcome.value) is None:
            tally["failed"] += 1
            continue
        kind = "missed" if not done.met else "cloaked" if done.steps else "needed no change"
        tally[kind] += 1
        typer.echo(f"{typer.format_filename(outcome.photo)} -> {typer.format_filename(done.path or '')}")
        typer.echo(f"  before: {done.before}\n  after:  {done.after}")
        for said in dict.fromkeys(said for said in done.shared if said != done.after):
            typer.echo(f"  after JPEG: {said}")
        typer.echo("  " + _VERDICTS[kind].format(done=done))
    typer.echo(", ".join(f"{tally[kind]} {kind}" for kind in (*_VERDICTS, "failed")))
    raise typer.Exit(int(tally["missed"] + tally["failed"] > 0))


COMMANDS: list[Callable[..., None]] = [caption, cloak]
