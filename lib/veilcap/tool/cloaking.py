"""`cloak`, for one photo and for files and folders."""

import io
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from PIL import Image
from typer import Exit, Option

from veilcap.errors import UsageError, VeilcapError, VeilcapWarning, check_limits
from veilcap.files import PathLike
from veilcap.photos import Photo, Source, encode_png, list_photos, name_of
from veilcap.tool.batch import destination_for, plan, run, warn_of_losses
from veilcap.tool.captioning import victim_for
from veilcap.tool.flags import Beam, Bound, Device, Force, ModelName, Output, Photos, Recursive, Steps
from veilcap.tool.formats.kinds import seam_in
from veilcap.tool.formats.protected import ProtectedPhoto, open_photo

if TYPE_CHECKING:  # torch is imported only once there is work for it
    from veilcap.attacks.goals import Goal
    from veilcap.attacks.victims import Victim
    from veilcap.models.captioner import Captioner

Words = str | Iterable[str]
_VERDICTS = {
    "cloaked": "goal met: PSNR {done.psnr:.1f} dB, at step {done.steps}",
    "needed no change": "goal met already: the picture is unchanged",
    "missed": "goal MISSED at step {done.steps}: this file does not hold the cloak; try more --steps, with --force",
}


@dataclass(frozen=True)
class Cloaked:
    """The cloaked photo, and its captions `before` and `after`. `after` and `met` are of the PNG as it is read back.

    With `survive`, `shared` has its captions after JPEG, of which each must meet the goal too.
    """

    photo: Photo = field(repr=False)
    before: str
    after: str
    met: bool
    psnr: float
    steps: int
    path: Path | None = None
    shared: tuple[str, ...] = ()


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
    device: str = "auto",
    force: bool = False,
) -> Cloaked:
    """Change a photo slightly so that `model` says what you choose, and write it to `output` if that is given.

    The goal is `say` (with or without `add`), `add`, `hide` or `scramble`. `hide` also hides similar words, unless
    `similar_words` is False; a path adds the groups in that file. `steps` is the most to take, or None for the
    method's own. A missed goal is not an error: see `met`.
    """
    check_limits(steps=steps, beam=beam, bound=bound)
    from veilcap.attacks.channels import SAVED, SURVIVE
    from veilcap.attacks.optimisers import AttackSettings, Attempt, attack
    from veilcap.evaluation.attacks import psnr

    settings = AttackSettings(method, steps or 0, beam, bound=bound, survive=survive or "")
    goal, victim = _goal(say, add, hide, scramble, similar_words), victim_for(model, device, beam)
    goal.check(victim)
    destination = destination_for(photo, output, force, similar_words)
    name, dropped, photo = name_of(photo), ("encrypted original",) if seam_in(photo) else (), open_photo(photo)
    if not photo.outside.any():
        raise VeilcapError(f"{name}: every pixel is encrypted or partly transparent, so none may change")
    if isinstance(photo, ProtectedPhoto):
        message = "is protected: keep the output as a PNG, since saving it as JPEG destroys its regions for good"
        warnings.warn(f"{name} {message}", VeilcapWarning, stacklevel=2)
    before = victim.read([photo], beam)[0]
    needless = not settings.survive and goal.given(before).met(before)  # the paper's method would go on regardless
    attempt = Attempt(goal, photo.rgb) if needless else attack(victim, [photo], [goal], settings)[0]
    content = encode_png(photo.with_outside(attempt.pixels))
    if destination:
        destination.write(content)
    saved, path = open_photo(Image.open(io.BytesIO(content))), destination.path if destination else None
    said = {
        channel: victim.read([saved if channel == SAVED else Photo(channel(saved.rgb))], beam)[0]
        for channel in SURVIVE[settings.survive]
    }
    met, quality = all(map(goal.given(before).met, said.values())), psnr(photo.rgb, saved.rgb)
    after, shared = said.pop(SAVED), tuple(said.values())
    warn_of_losses(name, photo.lost + dropped)
    return Cloaked(replace(saved, lost=photo.lost), before, after, met, quality, attempt.steps, path, shared)


def cloak_command(
    photos: Photos,
    output: Output,
    say: Annotated[str | None, Option(metavar="SENTENCE", help="Make this the caption.")] = None,
    add: Annotated[list[str] | None, Option(metavar="WORD", help="Make this word appear; may be repeated.")] = None,
    hide: Annotated[list[str] | None, Option(metavar="WORD", help="Make it and similar words go; likewise.")] = None,
    scramble: Annotated[bool, Option("--scramble", help="Leave no meaningful word of the caption.")] = False,
    model: ModelName = "default",
    survive: Annotated[str, Option(metavar="jpeg", help="Hold after JPEG coding and rescaling too.")] = "",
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

    A cloak is made against one known model. Do not count on it to fool any other.
    """
    if similar and no_similar:
        raise UsageError("give --similar or --no-similar, not both")
    check_limits(steps=steps, beam=beam, bound=bound)
    wish: dict[str, Any] = {"say": say, "add": add or (), "hide": hide or (), "scramble": scramble}
    goal = _goal(**wish, similar_words=(groups := similar or not no_similar))
    destinations, tally = plan(list_photos(photos, recursive, output), output, force, similar), Counter[str]()
    task = partial(cloak, **wish, model=victim_for(model, device, beam), similar_words=groups, beam=beam)
    task = partial(task, survive=survive, method=method, steps=steps, bound=bound)
    if hide:
        print(f"hiding: {', '.join(dict.fromkeys(_keywords(hide) + getattr(goal, 'similar', ())))}")
    for outcome in run({file: partial(task, file, to) for file, to in destinations.items()}, "cloak"):
        if (done := outcome.value) is None:
            tally["failed"] += 1
            continue
        kind = "missed" if not done.met else "cloaked" if done.steps else "needed no change"
        tally[kind] += 1
        print(f"{outcome.photo} -> {done.path}\n  before: {done.before}\n  after:  {done.after}")
        for said in dict.fromkeys(said for said in done.shared if said != done.after):
            print(f"  after JPEG: {said}")
        print("  " + _VERDICTS[kind].format(done=done), flush=True)
    print(", ".join(f"{tally[kind]} {kind}" for kind in (*_VERDICTS, "failed")))
    raise Exit(int(tally["missed"] + tally["failed"] > 0))


def _goal(say: str | None, add: Words, hide: Words, scramble: bool, similar_words: bool | PathLike) -> "Goal":
    from veilcap.attacks.goals import Add, Embed, Hide, Say, Scramble
    from veilcap.attacks.wordlists import similar

    added, hidden = _keywords(add), _keywords(hide)
    if (say is not None or bool(added)) + bool(hidden) + scramble != 1:
        raise UsageError("choose one goal: --say (with or without --add), --add, --hide or --scramble")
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
