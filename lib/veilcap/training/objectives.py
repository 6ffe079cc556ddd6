"""What training minimises. An objective is a module, so that DistributedDataParallel can wrap all of one step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from veilcap.data.corpus import Example
from veilcap.data.vocabulary import END, PAD, START
from veilcap.evaluation.reward import CiderReward
from veilcap.models.captioner import Captioner, evaluating, padded
from veilcap.models.decoding import NEVER_SAID, draw, sample
from veilcap.training.settings import TrainingSettings


class Likelihood(nn.Module):
    """Cross-entropy on the reference captions. A photo is encoded once, for all of them."""

    measure = "loss"

    def __init__(
        self, model: Captioner, examples: Sequence[Example], settings: TrainingSettings
    ) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        encode, longest = model.vocabulary.encode, model.settings.max_length - 1
        self.captions = [
            [[*encode(text)[:-1][:longest], END] for text in example.captions]
            for example in examples
        ]

    def size(self, photos: Sequence[int]) -> int:
        """What a batch's sums are divided by, whichever process holds which of its photos."""
        return sum(len(tokens) for photo in photos for tokens in self.captions[photo])

    def forward(
        self, inputs: Tensor, photos: Sequence[int], progress: float
    ) -> tuple[Tensor, Tensor]:
        """The summed loss, and the sum of what the log reports. `progress` runs from 0 to 1 over the training."""
        tokens = padded([self.captions[photo] for photo in photos], inputs.device)
        memory, own_share = self.model.encode(inputs), self.settings.scheduled_sampling * progress
        scores = (
            self._mixed_scores(memory, tokens, own_share)
            if own_share
            else self.model.score_words(memory, tokens)
        )
        surprise = nn.functional.nll_loss(scores, tokens[tokens != PAD], reduction="sum")
        smoothing = self.settings.smoothing
        return (1 - smoothing) * surprise - smoothing * scores.sum() / scores.shape[1], surprise

    def _mixed_scores(self, memory: Tensor, tokens: Tensor, own_share: float) -> Tensor:
        """Scheduled sampling (Bengio et al. 2015): some input words are drawn from the step before."""
        cache, given, steps = (
            self.model.start(memory, tokens.shape[1]),
            torch.full_like(tokens[..., 0], START),
            [],
        )
        for truth in tokens.unbind(2):
            steps.append(self.model.step(given, cache))
            given = torch.where(
                torch.rand(truth.shape, device=truth.device) < own_share,
                draw(steps[-1].detach()),
                truth,
            )
        return torch.stack(steps, 2)[tokens != PAD]


class SelfCritical(Likelihood):
    """Rennie et al. 2017: make a sampled caption likelier by as much as its CIDEr-D beats a baseline.

    The baseline is the mean reward of the photo's other samples. The end token counts as a word, so that a caption
    which stops at "on a" loses the n-grams with which real sentences end.
    """

    measure = "reward"

    def __init__(
        self, model: Captioner, examples: Sequence[Example], settings: TrainingSettings
    ) -> None:
        super().__init__(model, examples, settings)
        self.reward = CiderReward(self.captions)

    def size(self, photos: Sequence[int]) -> int:
        return len(photos) * self.settings.samples

    def forward(
        self, inputs: Tensor, photos: Sequence[int], progress: float
    ) -> tuple[Tensor, Tensor]:
        memory, count, temperature = (
            self.model.encode(inputs),
            self.settings.samples,
            self.settings.temperature,
        )
        with evaluating(
            self.model
        ):  # without dropout, the captions are scored by the policy that drew them
            tokens = sample(self.model, memory, count, temperature)
            scores = self.model.score_words(memory, tokens) / temperature
            scores = scores.index_fill(1, tokens.new_tensor(NEVER_SAID), -torch.inf).log_softmax(1)
        rewards = (
            torch.from_numpy(self.reward(photos, tokens.cpu().numpy())).float().to(inputs.device)
        )
        advantages = rewards - (rewards.sum(1, keepdim=True) - rewards) / (count - 1)
        said = tokens != PAD
        chosen = scores.gather(1, tokens[said][:, None])[:, 0]
        return -(advantages[..., None].expand_as(tokens)[said] * chosen).sum(), rewards.sum()


OBJECTIVES = {"likelihood": Likelihood, "self-critical": SelfCritical}
