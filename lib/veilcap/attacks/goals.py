"""What a photo's owner wants said, as text, with the losses that ask for it. Equation numbers are paper 2's.

A loss takes one photo's log-probabilities (T, V) along some caption: the victim's own, or the goal's `script`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from veilcap.attacks.victims import Victim
from veilcap.attacks.wordlists import check_keyword, meaningful
from veilcap.data.vocabulary import words
from veilcap.evaluation.attacks import keyword_rate, success, tuple_rates
from veilcap.support.devices import beside
from veilcap.support.errors import UsageError

MARGIN = 0.5  # the lead that is asked of a word, in log-probability
SHARPNESS = (
    3  # of the hinge at that lead; a softer one wastes the change on words that are ahead already
)
LIKELIHOOD = 0.4  # the weight of Eq. 5 beside the hinges: a word that leads but is unlikely drops out of the beam
RAISE, NEAR = 2.0, 6.0  # see `Say.after`


class Goal(ABC):
    @abstractmethod
    def met(self, caption: str) -> bool: ...

    def check(self, victim: Victim) -> None:  # noqa: B027 (a goal may name none)
        """Raise UsageError if the goal names a word that the victim does not know."""

    @abstractmethod
    def paper_loss(self, scores: Tensor, victim: Victim) -> Tensor: ...

    def margin_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        """Our loss. A goal without one gives a `simpler` goal that has."""
        return self.paper_loss(scores, victim)

    def script(self, victim: Victim) -> list[int] | None:
        """The caption to teacher-force, if the goal has one."""
        return None

    def given(self, clean: str) -> "Goal":
        """The goal for a photo whose caption is now `clean`."""
        return self

    def after(self, said: list[int], scores: Tensor, victim: Victim) -> "Goal":
        """The goal with what a miss has taught: the victim said `said`, and `scores` are those of the loss."""
        return self

    def simpler(self, victim: Victim, memory: Tensor) -> "Goal":
        """A goal with a margin loss that implies this one, for the photo with this memory (1, ...)."""
        return self


@dataclass(frozen=True)
class Say(Goal):
    """Targeted sentence. `margins`, if given, has the lead that is asked of each token."""

    sentence: str
    margins: tuple[float, ...] = ()

    def met(self, caption: str) -> bool:
        return success(caption, self.sentence)

    def check(self, victim: Victim) -> None:
        if not words(self.sentence):
            raise UsageError(f"the sentence {self.sentence!r} has no words")
        self.script(victim)

    def script(self, victim: Victim) -> list[int]:
        return victim.tokenise(self.sentence)

    def paper_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        """Eq. 5."""
        return -_along(scores, self.script(victim)).sum()

    def margin_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        """Each word, the end token too, should lead the best other one, and be likely."""
        margins = scores.new_tensor(self.margins or MARGIN)
        return hinge(self._lags(scores, victim), margins).sum() + LIKELIHOOD * self.paper_loss(
            scores, victim
        )

    def after(self, said: list[int], scores: Tensor, victim: Victim) -> Goal:
        """Beam search ranks whole sentences, and can turn off at a word that leads. Ask RAISE more of that word.

        While the words lag by NEAR or more in all, they are reason enough for the miss.
        """
        script, lags = self.script(victim), self._lags(scores.detach(), victim)
        fork = next(
            (step for step, (a, b) in enumerate(zip(script, said, strict=False)) if a != b), None
        )
        if fork is None or lags[fork] >= 0 or lags.relu().sum() >= NEAR:
            return self
        margins = list(self.margins or [MARGIN] * len(script))
        margins[fork] = max(margins[fork], RAISE - float(lags[fork]))
        return replace(self, margins=tuple(margins))

    def _lags(self, scores: Tensor, victim: Victim) -> Tensor:
        script = self.script(victim)
        others = _without(scores, list(victim.never_said)).scatter(
            1, _index(scores, script)[:, None], -torch.inf
        )
        return others.amax(1) - _along(scores, script)


@dataclass(frozen=True)
class Add(Goal):
    """Keyword appearing, by the paper's simplified loss or by Show-and-Fool's."""

    keywords: tuple[str, ...]
    show_and_fool: bool = False

    def met(self, caption: str) -> bool:
        return keyword_rate(caption, self.keywords) == 1

    def check(self, victim: Victim) -> None:
        _check_words(self.keywords, victim)

    def paper_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        if self.show_and_fool:  # Eq. 24
            return self._lags(scores, victim).amin(0).sum()
        own = _columns(scores, self.keywords, victim)
        return (-2 * own.amax(0) + own.mean(0)).sum()  # Eq. 7, with the authors' factor of 2

    def margin_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        """Each keyword takes the free step where it lags least, so that two do not fight over one."""
        lags, total = self._lags(scores, victim), scores.new_zeros(())
        taken = torch.zeros(len(scores), device=scores.device)
        for keyword in lags.detach().amin(0).argsort().tolist():
            step = int((lags[:, keyword].detach() + taken).argmin())
            taken[step] = 1e4
            total = total + hinge(lags[step, keyword])
        return total

    def _lags(self, scores: Tensor, victim: Victim) -> Tensor:
        """(T, keywords): how far each keyword is behind the best word that is not one."""
        others = _without(scores, [*victim.never_said, *_tokens(self.keywords, victim)]).amax(
            1, keepdim=True
        )
        return others - _columns(scores, self.keywords, victim)


@dataclass(frozen=True)
class Embed(Goal):
    """Targeted embedding: the sentence, with keywords worked in. It is met if they and half its pairs appear."""

    sentence: str
    keywords: tuple[str, ...]
    beta: float = 1.0
    mean_term: bool = False  # printed in Eq. 14, and absent from the authors' code

    def met(self, caption: str) -> bool:
        return (
            keyword_rate(caption, self.keywords) == 1
            and tuple_rates(caption, self.sentence)[1] >= 0.5
        )

    def check(self, victim: Victim) -> None:
        _check_words(self.keywords, victim)
        Say(self.sentence).check(victim)
        victim.tokenise(" ".join([self.sentence, *self._absent()]))

    def paper_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        """Eq. 14."""
        target, own = victim.tokenise(self.sentence)[:-1], _columns(scores, self.keywords, victim)
        keywords = (-own.amax(0) + self.mean_term * own.mean(0)).sum()
        pairs = pair_scores(scores[: max(len(scores) - 1, 1)], target)
        return -pairs.amax(1).sum() + self.beta * len(target) * keywords

    def simpler(self, victim: Victim, memory: Tensor) -> Goal:
        """Put each keyword where the victim finds the sentence likeliest, and have that said."""
        said = self.sentence.split()
        for keyword in self._absent():
            options = [[*said[:place], keyword, *said[place:]] for place in range(len(said) + 1)]
            scripts = [victim.tokenise(" ".join(option)) for option in options]
            scores = victim.score(memory.expand(len(scripts), *memory.shape[1:]), scripts)
            likelihoods = torch.stack(
                [_along(*pair).sum() for pair in zip(scores, scripts, strict=True)]
            )
            said = options[int(likelihoods.argmax())]
        return Say(" ".join(said))

    def _absent(self) -> list[str]:
        return [keyword for keyword in self.keywords if keyword not in words(self.sentence)]


@dataclass(frozen=True)
class Hide(Goal):
    """Keyword disappearing. `similar` words, the rest of the keywords' similarity spaces, must go too."""

    keywords: tuple[str, ...]
    similar: tuple[str, ...] = ()
    summed: bool = False  # Eq. 17's sum over the steps, in place of the worst step

    def met(self, caption: str) -> bool:
        return not set(words(caption)) & {*self.keywords, *self.similar}

    def check(self, victim: Victim) -> None:
        _check_words(self.keywords, victim)

    def paper_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        """Eq. 17 to 19. As in the authors' code, the first word is left alone."""
        hidden = _of(
            scores[min(1, len(scores) - 1) :], _tokens((*self.keywords, *self.similar), victim)
        )
        return hidden.sum() if self.summed else hidden.amax(0).sum()

    def margin_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        hidden = _tokens((*self.keywords, *self.similar), victim)
        others = _without(scores, [*victim.never_said, *hidden]).amax(1)
        return hinge(_of(scores, hidden).logsumexp(1) - others).sum()


@dataclass(frozen=True)
class Scramble(Goal):
    """Untargeted sentence. It is met when no meaningful word of the clean caption is left."""

    ordered: bool = False
    clean: str = ""

    def met(self, caption: str) -> bool:
        return not set(meaningful(caption)) & set(meaningful(self.clean))

    def given(self, clean: str) -> Goal:
        return replace(self, clean=clean)

    def paper_loss(self, scores: Tensor, victim: Victim) -> Tensor:
        if self.ordered:  # Eq. 15
            return _along(scores, victim.tokenise(self.clean)[:-1])[1:].sum()
        return _of(scores[1:], _tokens(tuple(meaningful(self.clean)), victim)).sum()  # Eq. 16

    def simpler(self, victim: Victim, memory: Tensor) -> Goal:
        return Hide(tuple(meaningful(self.clean)))


def hinge(lag: Tensor, margin: Tensor | float = MARGIN) -> Tensor:
    """Near zero with a lead of `margin` or more, then rising with the lag. Being smooth, it always has a gradient."""
    return softplus(margin + lag, SHARPNESS)


def stutter_loss(scores: Tensor, said: list[int]) -> Tensor | None:
    """The mean log-probability of the tokens that repeat the one before them, if there are any.

    Denied its noun, a captioner can stick on the word before, as in "a shirtless shirtless shirtless".
    """
    steps = [step for step in range(1, len(said)) if said[step] == said[step - 1]]
    return _along(scores, said)[steps].mean() if steps else None


def pair_scores(scores: Tensor, target: list[int]) -> Tensor:
    """Eq. 10 to 13: how well each pair of output steps (columns) says each pair of target words (rows).

    On both sides, pair i is item i with item i + 1, and the last pair joins the two ends.
    """
    steps = len(scores)
    first = _of(_of(scores, [*target[:-1], target[0]]).T, [*range(steps - 1), 0])
    return first + _of(_of(scores, [*target[1:], target[-1]]).T, [*range(1, steps), steps - 1])


def _along(scores: Tensor, tokens: list[int]) -> Tensor:
    """Token t's log-probability at step t. Steps after the caption's end do not exist, and so do not count."""
    return scores.gather(1, _index(scores, tokens[: len(scores)])[:, None])[:, 0]


def _of(scores: Tensor, columns: list[int]) -> Tensor:
    return scores.index_select(1, _index(scores, columns))


def _index(scores: Tensor, numbers: list[int]) -> Tensor:
    return beside(scores, np.array(numbers, np.int64))


def _tokens(some: tuple[str, ...], victim: Victim) -> list[int]:
    return sorted({token for word in some for token in victim.spellings(word)})


def _columns(scores: Tensor, some: tuple[str, ...], victim: Victim) -> Tensor:
    return torch.stack([_of(scores, victim.spellings(word)).logsumexp(1) for word in some], 1)


def _without(scores: Tensor, tokens: list[int]) -> Tensor:
    return scores.index_fill(1, _index(scores, tokens), -torch.inf)


def _check_words(some: tuple[str, ...], victim: Victim) -> None:
    for word in some:
        victim.tokenise(check_keyword(word))
