"""`cloak`, for one photo and for files and folders."""

import io
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from PIL import Image
from typer import Exit, Option

from veilcap.errors import UsageError, VeilcapError, VeilcapWarning, check_limits
from veilcap.files import PathLike
from veilcap.photos import Photo, Source, encode_jpeg, encode_png, list_photos, name_of
from veilcap.tool.batch import Destination, destination_for, is_kind, plan, run, warn_of_losses
from veilcap.tool.flags import Beam, Bound, Device, Force, ModelName, Output, Photos, Recursive, Steps
from veilcap.tool.formats.kinds import seam_in
from veilcap.tool.formats.protected import ProtectedPhoto, open_photo

if TYPE_CHECKING:  # torch is imported only once there is work for it
    from veilcap.attacks.goals import Goal
    from veilcap.attacks.transfer import Aim
    from veilcap.attacks.victims import Victim
    from veilcap.models.captioner import Captioner

Words = str | Iterable[str]
READERS = ("HuggingFaceTB/SmolVLM-256M-Instruct", "dual-stream")  # outside the ensemble; the first one is the judge
_VERDICTS = {
    "cloaked": "goal met: PSNR {done.psnr:.1f} dB, at step {done.steps}",
    "needed no change": "goal met already: the picture is unchanged",
    "missed": "goal MISSED at step {done.steps}: this file does not hold the cloak; try more --steps, with --force",
}
_TRANSFER_VERDICTS = {
    "cloaked": "goal met for {judge}, which the cloak never saw; others may differ. PSNR {done.psnr:.1f} dB",
    "not checked": "NOT CHECKED: {judge} met the goal without the cloak, so it shows nothing. PSNR {done.psnr:.1f} dB",
    "missed": "goal MISSED for {judge}, at PSNR {done.psnr:.1f} dB; try more --steps or --strength, with --force",
}


@dataclass(frozen=True)
class Cloaked:
    """The cloaked photo, and its captions `before` and `after`. `after` and `met` are of the file as it is read back.

    With `survive`, `shared` has its captions after sharing, of which each must meet the goal too. With `transfer`,
    these are the judge's, and `others` has further captioners' before and after.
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
    met_before: bool = False


def cloak(
    photo: Source,
    output: PathLike | None = None,
    *,
    say: str | None = None,
    add: Words = (),
    hide: Words = (),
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
    wish = say, add, hide, scramble, similar_words
    job = _Job(wish, model, survive, method, steps, bound, beam, transfer, like, _suffix(format, output), device)
    return job(photo, destination_for(photo, output, force, similar_words, like, suffix=job.suffix))


class _Job:
    """One call's goal and captioners, checked and loaded once for all its photos."""

    def __init__(
        self, wish: tuple[Any, ...], model: "PathLike | Captioner | Victim", survive: str | None, method: str,
        steps: int | None, bound: int, beam: int, transfer: bool, like: Source | None, suffix: str, device: str,
    ) -> None:  # fmt: skip
        check_limits(steps=steps, beam=beam, bound=bound)
        from veilcap.attacks.optimisers import AttackSettings
        from veilcap.attacks.victims import load_reader, load_victim

        self.settings = AttackSettings(method, steps or 0, beam, bound=bound, survive=survive or "")
        self.steps, self.suffix, self.transfer, self.name, self.others = steps, suffix, transfer, "", {}
        if suffix == ".jpg" and not (survive or transfer):
            raise UsageError("this cloak would not outlast a JPEG: name a .png file, or add --survive sharing")
        if (like is not None and not transfer) or (transfer and method != "margin"):
            raise UsageError("--like needs --transfer, which has a method of its own")
        goal, target = _goal(*wish, like is not None), None if like is None else open_photo(like)
        if transfer:
            judge, *others = READERS if model == "default" else [model]
            self.name = str(judge) if isinstance(judge, PathLike) else "the captioner"
            self.victim, self.others = load_reader(judge, device), {each: load_reader(each, device) for each in others}
            self.goal: Any = _aim(goal, target and self.victim.read([target], beam)[0], target)
        else:
            self.goal, self.victim = goal, load_victim(model, device)
            self.goal.check(self.victim)

    def __call__(self, source: Source, destination: Destination | None) -> Cloaked:
        from veilcap.attacks.channels import SURVIVE
        from veilcap.evaluation.attacks import psnr

        destination, beam = destination and destination.check(), self.settings.beam
        name, dropped, photo = name_of(source), ("encrypted original",) if seam_in(source) else (), open_photo(source)
        if not photo.outside.any():
            raise VeilcapError(f"{name}: every pixel is encrypted or partly transparent, so none may change")
        if self.suffix == ".jpg" and not photo.outside.all():
            raise VeilcapError(f"{name}: a JPEG would destroy its encrypted or transparent pixels; write a PNG")
        if isinstance(photo, ProtectedPhoto):
            message = "is protected: keep the output as a PNG, since saving it as JPEG destroys its regions for good"
            warnings.warn(f"{name} {message}", VeilcapWarning, stacklevel=3)
        goal = self.goal.given(before := self.victim.read([photo], beam)[0])
        pixels, steps = self._change(photo, goal.met(before))
        content = (encode_jpeg if self.suffix == ".jpg" else encode_png)(photo.with_outside(pixels))
        if destination:
            destination.write(content)
        saved, path = open_photo(Image.open(io.BytesIO(content))), destination.path if destination else None
        copies = [saved, *(Photo(channel(saved.rgb)) for channel in SURVIVE[self.settings.survive][:-1])]
        after, *shared = said = [self.victim.read([copy], beam)[0] for copy in copies]
        others = {who: (*(each.read([copy], beam)[0] for copy in (photo, saved)),) for who, each in self.others.items()}
        warn_of_losses(name, photo.lost + dropped)
        met, quality = all(map(goal.met, said)), psnr(photo.rgb, saved.rgb)
        saved = replace(saved, lost=photo.lost)
        return Cloaked(saved, before, after, met, quality, steps, path, (*shared,), others, goal.met(before))

    def _change(self, photo: Photo, met_before: bool) -> tuple[np.ndarray, int]:
        from veilcap.attacks.optimisers import attack
        from veilcap.attacks.transfer import steps_for, transfer

        bound, survive = self.settings.bound, self.settings.survive
        if self.transfer:
            steps = self.steps or steps_for(self.goal)
            return transfer(photo, self.goal, self.victim.device, bound, steps, bool(survive)), steps
        if met_before and not survive:  # the paper's method would go on regardless
            return photo.rgb, 0
        (attempt,) = attack(self.victim, [photo], [self.goal], self.settings)
        return attempt.pixels, attempt.steps


def cloak_command(
    photos: Photos,
    output: Output,
    say: Annotated[str | None, Option(metavar="SENTENCE", help="Make this the caption.")] = None,
    add: Annotated[list[str] | None, Option(metavar="WORD", help="Make this word appear; may be repeated.")] = None,
    hide: Annotated[list[str] | None, Option(metavar="WORD", help="Make it and similar words go; likewise.")] = None,
    scramble: Annotated[bool, Option("--scramble", help="Leave no meaningful word of the caption.")] = False,
    transfer: Annotated[bool, Option("--transfer", help="For unknown captioners: by meaning, and visible.")] = False,
    like: Annotated[Path | None, Option(metavar="PHOTO", help="With --transfer: seem to show what it shows.")] = None,
    model: ModelName = "default",
    survive: Annotated[str, Option(metavar="jpeg|sharing", help="Hold after JPEG 75, or whatever sites do.")] = "",
    format: Annotated[str | None, Option(metavar="png|jpeg", help="A JPEG needs --survive or --transfer.")] = None,
    method: Annotated[str, Option(metavar="margin|paper", help="Our attack, or paper 2's.")] = "margin",
    steps: Steps = None,
    bound: Bound = 16,
    similar: Annotated[Path | None, Option(metavar="FILE", help="More groups of similar words, one a line.")] = None,
    no_similar: Annotated[bool, Option("--no-similar", help="Hide only the words named.")] = False,
    beam: Beam = 3,
    device: Device = "auto",
    force: Force = False,
    recursive: Recursive = False,
) -> None:
    """Change photos slightly, so that a captioner says what you choose.

    A cloak is made against one known model, and fools no other. With --transfer it is made against none, and
    --model only judges it (by default SmolVLM).
    """
    if similar and no_similar:
        raise UsageError("give --similar or --no-similar, not both")
    wish, suffix = (say, add or (), hide or (), scramble, similar or not no_similar), _suffix(format, output)
    destinations = plan(list_photos(photos, recursive, output), output, force, similar, like, suffix=suffix)
    job, tally = _Job(wish, model, survive, method, steps, bound, beam, transfer, like, suffix, device), Counter[str]()
    verdicts = _TRANSFER_VERDICTS if transfer else _VERDICTS
    if hide:
        print(
            f"hiding: {', '.join(dict.fromkeys(job.goal.hidden if transfer else job.goal.keywords + job.goal.similar))}"
        )
    elif transfer and job.goal.named:
        print(f"the judge must name one of: {', '.join(job.goal.named)}")
    for outcome in run({file: partial(job, file, to) for file, to in destinations.items()}, "cloak"):
        if (done := outcome.value) is None:
            tally["failed"] += 1
            continue
        idle = done.met_before if transfer else not done.steps
        kind = list(verdicts)[idle] if done.met else "missed"
        tally[kind] += 1
        print(f"{outcome.photo} -> {done.path}\n  before: {done.before}\n  after:  {done.after}")
        for said in dict.fromkeys(said for said in done.shared if said != done.after):
            print(f"  after {'JPEG' if survive == 'jpeg' else survive}: {said}")
        for name, (before, after) in done.others.items():
            print(f"  {name}, before: {before}\n  {name}, after:  {after}")
        print("  " + verdicts[kind].format(done=done, judge=job.name), flush=True)
    print(", ".join(f"{tally[kind]} {kind}" for kind in (*verdicts, "failed")))
    raise Exit(int(tally["missed"] + tally["failed"] > 0))


def _suffix(format: str | None, output: PathLike | None) -> str:
    if format not in (None, "png", "jpeg"):
        raise UsageError(f"format is {format!r}, and must be png or jpeg")
    return ".jpg" if format == "jpeg" or (not format and output and is_kind(Path(output), ".jpg")) else ".png"


def _aim(goal: "Goal", shows: str | None, like: Photo | None) -> "Aim":
    """The goal by its meaning. `shows` is the judge's caption of the photo to be like."""
    from veilcap.attacks.goals import Hide
    from veilcap.attacks.transfer import Aim, about

    if isinstance(goal, Hide):
        return Aim(hidden=goal.keywords + goal.similar)
    if added := getattr(goal, "keywords", ()):
        if added[1:]:
            raise UsageError("with --transfer, --add names the one subject to plant")
        return Aim(like or getattr(goal, "sentence", added[0]), added)
    return about(getattr(goal, "sentence", shows or ""), like) if like or hasattr(goal, "sentence") else Aim()


def _goal(
    say: str | None, add: Words, hide: Words, scramble: bool, similar_words: bool | PathLike, like: bool
) -> "Goal":
    from veilcap.attacks.goals import Add, Embed, Hide, Say, Scramble
    from veilcap.attacks.wordlists import similar

    added, hidden = _keywords(add), _keywords(hide)
    if (say is not None or bool(added) or like) + bool(hidden) + scramble != 1:
        raise UsageError("choose one goal: --say (with or without --add), --add, --hide, --scramble or --like")
    more = None if isinstance(similar_words, bool) else Path(similar_words)
    if more and not (hidden and more.is_file()):
        raise UsageError(f"{more}: no such file" if hidden else "similar words are only for --hide")
    if hidden:
        return Hide(hidden, tuple(other for word in hidden if similar_words for other in similar(word, more)[1:]))
    if say is None:
        return Add(added) if added else Scramble()
    return Embed(say, added) if added else Say(say)


def _keywords(given: Words) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", given if isinstance(given, str) else " ".join(given))
    return tuple(dict.fromkeys(text.lower().replace(",", " ").split()))
