"""What `cloak`'s flags ask for: as a goal for a known captioner, or as an aim for any."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from veilcap.attacks.aims import Aim, about
from veilcap.attacks.cloaking import hiding
from veilcap.attacks.goals import Add, Embed, Goal, Say, Scramble
from veilcap.attacks.victim_interface import Victim
from veilcap.attacks.wordlists import check_keyword, similar, with_plurals
from veilcap.photos import Source
from veilcap.protection.protected import open_photo
from veilcap.support.errors import UsageError
from veilcap.support.files import PathLike

Words = str | Iterable[str]


class GoalOptions:
    """The arguments of `cloak` that choose its goal, checked.

    `groups` has each word to hide with its similar words, and `hidden` has all of those words.
    """

    def __init__(
        self,
        say: str | None = None,
        add: Words = (),
        hide: Words = (),
        scramble: bool = False,
        similar_words: bool | PathLike = True,
        like: Source | None = None,
    ) -> None:
        self.say = say
        self.add = _keywords(add)
        self.hide = _keywords(hide)
        self.with_similar = bool(similar_words)

        plants = say is not None or bool(self.add) or like is not None
        chosen = [plants, bool(self.hide), bool(scramble)]
        if chosen.count(True) != 1:
            raise UsageError(
                "choose one goal: --say (with or without --add), --add, --hide, --scramble "
                "or, with --transfer, --like"
            )

        own_list = None if isinstance(similar_words, bool) else Path(similar_words)
        if own_list and not self.hide:
            raise UsageError("similar words are only for --hide")
        for path in (own_list, like):
            if isinstance(path, PathLike) and not Path(path).is_file():
                raise UsageError(f"{path}: no such file")

        self.groups = tuple(self._group(word, own_list) for word in self.hide)
        self.hidden = tuple(dict.fromkeys(word for group in self.groups for word in group))
        self.like = None if like is None else open_photo(like)

    def goal(self) -> Goal:
        """The goal for a known captioner, which is about the caption's words."""
        if self.like:
            raise UsageError("--like needs --transfer")
        if self.hide:
            return hiding(self.hide, self.hidden if self.with_similar else ())
        if self.say is not None and self.add:
            return Embed(self.say, self.add)
        if self.say is not None:
            return Say(self.say)
        if self.add:
            return Add(self.add)
        return Scramble()

    def aim(self, judge: Victim, beam: int) -> Aim:
        """The aim for any captioner, which is about the caption's meaning."""
        if len(self.add) > 1:
            raise UsageError("with --transfer, --add names the one subject to plant")

        if self.add:
            (subject,) = self.add
            aim = Aim(self.like or self.say or subject, tuple(similar(subject)))
        elif self.like and not self.say:
            (sentence,) = judge.read([self.like], beam)
            aim = about(sentence, self.like)
        elif self.say is not None:
            aim = about(self.say, self.like)
        else:
            return Aim(hidden=self.hidden, groups=self.groups)

        if not self.with_similar:
            aim = replace(aim, named=aim.named[:1])
        if not any(judge.spellings(word) for word in with_plurals(aim.named)):
            raise UsageError(
                f"the judge does not know the word {aim.named[0]!r}: "
                "choose another judge with --model"
            )
        return aim

    def _group(self, word: str, own_list: Path | None) -> tuple[str, ...]:
        if self.with_similar:
            return tuple(similar(word, own_list))
        return (word,)


def _keywords(given: Words) -> tuple[str, ...]:
    """Each word once, in lower case. Spaces and commas separate words."""
    text = given if isinstance(given, str) else " ".join(given)
    text = unicodedata.normalize("NFC", text).lower().replace(",", " ")
    keywords = [check_keyword(word) for word in text.split()]
    return tuple(dict.fromkeys(keywords))
