"""What `cloak`'s flags ask for: as a goal for a known captioner, or as an aim for any."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from veilcap.attacks.goals import Add, Embed, Goal, Hide, Say, Scramble
from veilcap.attacks.transfer import Aim, about
from veilcap.attacks.victims import Victim
from veilcap.attacks.wordlists import check_keyword, similar, with_plurals
from veilcap.photos import Source
from veilcap.protection.protected import open_photo
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike

Words = str | Iterable[str]


class Wish:
    """`groups` has each word to hide with its similar words, and `hidden` all of them."""

    def __init__(
        self,
        say: str | None,
        add: Words,
        hide: Words,
        scramble: bool,
        similars: bool | PathLike,
        like: Source | None,
    ) -> None:
        self.say, self.added, self.keywords, self.similars = (
            say,
            _keywords(add),
            _keywords(hide),
            similars,
        )
        if (say is not None or bool(self.added) or like is not None) + bool(
            self.keywords
        ) + scramble != 1:
            goals = "--say (with or without --add), --add, --hide, --scramble or, with --transfer, --like"
            raise UsageError(f"choose one goal: {goals}")
        more = None if isinstance(similars, bool) else Path(similars)
        if more and not self.keywords:
            raise UsageError("similar words are only for --hide")
        for path in (more, like):
            if isinstance(path, PathLike) and not Path(path).is_file():
                raise UsageError(f"{path}: no such file")
        self.groups = tuple(
            tuple(similar(word, more)) if similars else (word,) for word in self.keywords
        )
        self.hidden = tuple(dict.fromkeys(word for group in self.groups for word in group))
        self.like = None if like is None else open_photo(like)

    def goal(self) -> Goal:
        if self.like:
            raise UsageError("--like needs --transfer")
        if self.keywords:
            others = with_plurals(self.hidden) if self.similars else ()
            return Hide(self.keywords, tuple(sorted({*others} - {*self.keywords})))
        if self.say is None:
            return Add(self.added) if self.added else Scramble()
        return Embed(self.say, self.added) if self.added else Say(self.say)

    def aim(self, judge: Victim, beam: int) -> Aim:
        """By meaning. A photo to be like has the subject that the judge finds in it, unless one is given."""
        if self.added[1:]:
            raise UsageError("with --transfer, --add names the one subject to plant")
        if self.added:
            aim = Aim(self.like or self.say or self.added[0], tuple(similar(self.added[0])))
        else:
            sentence = judge.read([self.like], beam)[0] if self.like and not self.say else self.say
            if sentence is None:
                return Aim(hidden=self.hidden, groups=self.groups)
            aim = about(sentence, self.like)
        aim = aim if self.similars else replace(aim, named=aim.named[:1])
        if not any(map(judge.spellings, with_plurals(aim.named))):
            raise UsageError(
                f"the judge does not know the word {aim.named[0]!r}: choose another judge with --model"
            )
        return aim


def _keywords(given: Words) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", given if isinstance(given, str) else " ".join(given))
    return tuple(dict.fromkeys(map(check_keyword, text.lower().replace(",", " ").split())))
