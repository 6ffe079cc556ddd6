"""`cloak`, for one photo and for files and folders."""

import io
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from PIL import Image
from typer import Exit, Option

from veilcap.commands.flags import (
    Beam,
    Bound,
    Device,
    Force,
    ModelName,
    Output,
    Photos,
    Recursive,
    Steps,
)
from veilcap.photos import Photo, Source, encode_jpeg, encode_png, list_photos, name_of
from veilcap.protection.folders import destination_for, is_kind, plan, run, warn_of_losses
from veilcap.protection.kinds import seam_in
from veilcap.protection.protected import ProtectedPhoto, open_photo
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning, check_limits
from veilcap.support.files import PathLike

if TYPE_CHECKING:  # torch is imported only once there is work for it
    from veilcap.attacks.goals import Goal
    from veilcap.attacks.optimisers import AttackSettings
    from veilcap.attacks.transfer import Aim
    from veilcap.attacks.victims import Victim
    from veilcap.models.captioner import Captioner

READERS = (
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "dual-stream",
)  # outside the ensemble; the first one is the judge
_VERDICTS = {
    "cloaked": "goal met: PSNR {done.psnr:.1f} dB, at step {done.steps}",
    "needed no change": "goal met already: no cloak was added",
    "missed": "goal MISSED at step {done.steps}: this file does not hold the cloak; try more --steps, with --force",
}
_TRANSFER_VERDICTS = {
    "cloaked": "goal met for {judge}; no other captioner is vouched for. PSNR {done.psnr:.1f} dB",
    "not checked": "NOT CHECKED: {judge} met the goal without the cloak, so it shows nothing. PSNR {done.psnr:.1f} dB",
    "missed": "goal MISSED for {judge}, at PSNR {done.psnr:.1f} dB; try more --steps or --strength, with --force",
}


@dataclass(frozen=True)
class Cloaked:
    """The cloaked photo, and its captions `before` and `after`. `after` and `met` are of the file as it is read back.

    With `survive`, `shared` has its captions after sharing, of which each must meet the goal too. With `transfer`,
    these are the judge's, and `others` has further captioners' before and after. `checked` is False if the judge
    met the goal without the cloak too, and `subject` has the words of which it was to name one.
    """

    photo: Photo = field(repr=False)
    before: str
    after: str
    met: bool
    psnr: float
    steps: int
    path: Path | None = None
    shared: tuple[str, ...] = ()
    others: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    checked: bool = True
    subject: tuple[str, ...] = ()


def cloak(
    photo: Source,
    output: PathLike | None = None,
    *,
    say: str | None = None,
    add: str | Iterable[str] = (),
    hide: str | Iterable[str] = (),
    scramble: bool = False,
    model: "PathLike | Captioner | Victim" = "default",
    survive: str | None = None,
    method: str = "margin",
    steps: int | None = None,
    bound: int = 16,
    beam: int = 3,
    similar_words: bool | PathLike = True,
    transfer: bool = False,
    like: Source | None = None,
    format: str | None = None,
    device: str = "auto",
    force: bool = False,
) -> Cloaked:
    """Change a photo slightly so that `model` says what you choose, and write it to `output` if that is given.

    The goal is `say` (with or without `add`), `add`, `hide` or `scramble`. `hide` also hides similar words, unless
    `similar_words` is False; a path adds the groups in that file. `steps` is the most to take, or None for the
    method's own. A missed goal is not an error: see `met`.

    With `transfer` it is for any captioner, and `model` only judges the result. The goal may then be to look `like`
    another photo.
    """
    check_limits(steps=steps, beam=beam, bound=bound)
    from veilcap.attacks.channels import SURVIVE
    from veilcap.attacks.optimisers import AttackSettings
    from veilcap.attacks.victims import second_opinions
    from veilcap.commands.cloak_goals import Wish
    from veilcap.evaluation.attacks import psnr

    settings = AttackSettings(method, steps or 0, beam, bound=bound, survive=survive or "")
    if (suffix := _suffix(format, output)) == ".jpg" and not (survive or transfer):
        raise UsageError(
            "this cloak would not outlast a JPEG: name a .png file, or add --survive sharing"
        )
    if transfer and method != "margin":
        raise UsageError("--transfer has a method of its own: leave out --method")
    wish = Wish(say, add, hide, scramble, similar_words, like)
    goal: Any = None if transfer else wish.goal()
    destination = destination_for(photo, output, force, similar_words, like, suffix=suffix)
    name, dropped, photo = (
        name_of(photo),
        ("encrypted original",) if seam_in(photo) else (),
        _opened(photo, suffix),
    )
    victim, readers = _captioners(model, transfer, device)
    goal = goal or wish.aim(victim, beam)
    before = victim.read([photo], beam)[0]
    if transfer:
        _warn_of_blind_spots(name, goal, victim, before)
    pixels, taken = _changed(photo, before, goal, victim, settings, steps, suffix == ".jpg")
    encode = encode_jpeg if suffix == ".jpg" else encode_png
    content = encode(photo.with_outside(pixels))
    if destination:
        destination.write(content)
    saved, path = (
        open_photo(Image.open(io.BytesIO(content))),
        destination.path if destination else None,
    )
    copies = [saved, *(Photo(channel(saved.rgb)) for channel in SURVIVE[settings.survive][:-1])]
    after, *shared = said = [victim.read([copy], beam)[0] for copy in copies]
    others = {
        who: (each.read([photo], beam)[0], each.read([saved], beam)[0])
        for who, each in readers.items()
    }
    warn_of_losses(name, photo.lost + dropped)
    goal, controls = goal.given(before), [before]
    if transfer and suffix == ".jpg":  # the coding alone may change a caption
        controls += victim.read([open_photo(Image.open(io.BytesIO(encode(photo))))], beam)
    met = all(map(goal.met, said)) and (
        transfer or all(map(goal.met, second_opinions(victim, saved, beam)))
    )
    cloaked = Cloaked(
        replace(saved, lost=photo.lost), before, after, met, psnr(photo.rgb, saved.rgb), taken, path
    )
    checked = not (transfer and any(map(goal.met, controls)))
    return replace(
        cloaked,
        shared=(*shared,),
        others=others,
        checked=checked,
        subject=getattr(goal, "named", ()),
    )


def cloak_command(
    photos: Photos,
    output: Output,
    say: Annotated[str | None, Option(metavar="SENTENCE", help="Make this the caption.")] = None,
    add: Annotated[
        list[str] | None, Option(metavar="WORD", help="Make this word appear; may be repeated.")
    ] = None,
    hide: Annotated[
        list[str] | None, Option(metavar="WORD", help="Make it and similar words go; likewise.")
    ] = None,
    scramble: Annotated[
        bool, Option("--scramble", help="Leave no meaningful word of the caption.")
    ] = False,
    transfer: Annotated[
        bool, Option("--transfer", help="For unknown captioners: by meaning, and visible.")
    ] = False,
    like: Annotated[
        Path | None, Option(metavar="PHOTO", help="With --transfer: seem to show what it shows.")
    ] = None,
    model: ModelName = "default",
    survive: Annotated[
        str, Option(metavar="jpeg|sharing", help="Hold after JPEG 75, or halving and WebP too.")
    ] = "",
    format: Annotated[
        str | None, Option(metavar="png|jpeg", help="A JPEG needs --survive or --transfer.")
    ] = None,
    method: Annotated[
        str, Option(metavar="margin|paper", help="Our attack, or paper 2's.")
    ] = "margin",
    steps: Steps = None,
    bound: Bound = 16,
    similar: Annotated[
        Path | None, Option(metavar="FILE", help="More groups of similar words, one a line.")
    ] = None,
    no_similar: Annotated[bool, Option("--no-similar", help="Hide only the words named.")] = False,
    beam: Beam = 3,
    device: Device = "auto",
    force: Force = False,
    recursive: Recursive = False,
) -> None:
    """Change photos slightly, so that a captioner says what you choose.

    A cloak is made against one known model, and seldom fools another. With --transfer it is made against none, and
    --model only judges it (by default SmolVLM).
    """
    if similar and no_similar:
        raise UsageError("give --similar or --no-similar, not both")
    check_limits(steps=steps, beam=beam, bound=bound)
    from veilcap.commands.cloak_goals import Wish

    goals: dict[str, Any] = {
        "say": say,
        "add": add or (),
        "hide": hide or (),
        "scramble": scramble,
        "like": like,
    }
    wish = Wish(**goals, similars=(groups := similar or not no_similar))
    files, tally = list_photos(photos, recursive, output), Counter[str]()
    destinations = plan(files, output, force, similar, like, suffix=_suffix(format, output))
    judge, verdicts = (
        READERS[0] if model == "default" else model,
        _TRANSFER_VERDICTS if transfer else _VERDICTS,
    )
    victim = _captioners(model, transfer, device)[0]
    loaded = (
        model if transfer and model == "default" else victim
    )  # by its name, a judge brings the other readers
    task = partial(cloak, **goals, model=loaded, similar_words=groups, beam=beam, transfer=transfer)
    task = partial(
        task, survive=survive, method=method, steps=steps, bound=bound, format=format, device=device
    )
    if hide:
        print(f"hiding: {', '.join(wish.hidden)}", flush=True)
    elif transfer and not scramble:
        print(
            f"to be named: {' or '.join(wish.aim(victim, beam).named)} (--add WORD chooses another)",
            flush=True,
        )
    for outcome in run(
        {file: partial(task, file, to) for file, to in destinations.items()}, "cloak"
    ):
        if (done := outcome.value) is None:
            tally["failed"] += 1
            continue
        idle = not done.checked if transfer else not done.steps
        kind = list(verdicts)[idle] if done.met else "missed"
        tally[kind] += 1
        print(f"{outcome.photo} -> {done.path}\n  before: {done.before}\n  after:  {done.after}")
        for said in dict.fromkeys(said for said in done.shared if said != done.after):
            print(f"  after {'JPEG' if survive == 'jpeg' else survive}: {said}")
        for name, (before, after) in done.others.items():
            print(f"  {name}, before: {before}\n  {name}, after:  {after}")
        print("  " + verdicts[kind].format(done=done, judge=judge), flush=True)
    print(", ".join(f"{tally[kind]} {kind}" for kind in (*verdicts, "failed")))
    raise Exit(int(tally["missed"] + tally["failed"] > 0))


def _suffix(format: str | None, output: PathLike | None) -> str:
    if format not in (None, "png", "jpeg"):
        raise UsageError(f"format is {format!r}, and must be png or jpeg")
    return (
        ".jpg"
        if format == "jpeg" or (not format and output and is_kind(Path(output), ".jpg"))
        else ".png"
    )


def _opened(source: Source, suffix: str) -> Photo:
    name, photo = name_of(source), open_photo(source)
    if not photo.outside.any():
        raise VeilcapError(
            f"{name}: every pixel is encrypted or partly transparent, so none may change"
        )
    if suffix == ".jpg" and not photo.outside.all():
        raise VeilcapError(
            f"{name}: a JPEG would destroy its encrypted or transparent pixels; write a PNG"
        )
    if isinstance(photo, ProtectedPhoto):
        message = "is protected: keep the output as a PNG, since saving it as JPEG destroys its regions for good"
        warnings.warn(f"{name} {message}", VeilcapWarning, stacklevel=3)
    return photo


def _captioners(model: Any, transfer: bool, device: str) -> tuple["Victim", dict[str, "Victim"]]:
    """The victim or the judge, and those that only read along."""
    from veilcap.attacks.victims import load_reader, load_victim

    if transfer and model == "default":
        return _readers(READERS, device)
    return (load_reader if transfer else load_victim)(model, device), {}


@cache
def _readers(names: tuple[str, ...], device: str) -> tuple["Victim", dict[str, "Victim"]]:
    judge, *others = (_captioners(name, True, device)[0] for name in names)
    return judge, dict(zip(names[1:], others, strict=True))


def _changed(
    photo: Photo,
    before: str,
    goal: "Goal | Aim",
    victim: "Victim",
    settings: "AttackSettings",
    steps: int | None,
    jpeg: bool,
) -> tuple[np.ndarray, int]:
    from veilcap.attacks.optimisers import attack
    from veilcap.attacks.transfer import Aim, steps_for, transfer

    if isinstance(goal, Aim):
        steps = steps or steps_for(goal)
        return transfer(
            photo, goal, victim.device, settings.bound, steps, bool(settings.survive)
        ), steps
    goal.check(victim)
    if (
        goal.given(before).met(before) and not settings.survive
    ):  # the paper's method would go on regardless
        return photo.rgb, 0
    (attempt,) = attack(victim, [photo], [goal], settings, jpeg=jpeg)
    return attempt.pixels, attempt.steps


def _warn_of_blind_spots(name: str, aim: "Aim", judge: "Victim", before: str) -> None:
    """Where a judge's word on a transfer cloak says less than it seems to."""
    from veilcap.attacks.transfer import ENCODERS, Aim
    from veilcap.attacks.victims import OwnVictim

    if isinstance(judge, OwnVictim) and judge.captioner.settings.backbone in ENCODERS:
        message = "the judge reads with an encoder that the cloak is made on, so it shows nothing of other captioners"
        warnings.warn(message, VeilcapWarning, stacklevel=3)
    for group in aim.groups if not aim.met(before) else ():
        if Aim(hidden=group).met(before):
            message = f"{name}: {group[0]!r} is not checked, as the judge did not name it without the cloak either"
            warnings.warn(message, VeilcapWarning, stacklevel=3)
