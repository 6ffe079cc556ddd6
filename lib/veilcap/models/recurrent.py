"""The LSTM captioners: Show, Attend and Tell (Xu et al. 2015), and FC and Att2in (Rennie et al. 2017).

They step through cells, not `nn.LSTM`, since cuDNN refuses a backward pass in evaluation mode and an attack needs one.
"""

from abc import abstractmethod
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from veilcap.data.vocabulary import PAD, Vocabulary
from veilcap.models.captioner import Cache, Captioner, Packing, evaluating, shifted
from veilcap.models.settings import ModelSettings


class AdditiveAttention(nn.Module):
    def __init__(self, width: int, attention_width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(width, attention_width), nn.Linear(width, attention_width)
        self.weigh = nn.Linear(attention_width, 1, bias=False)

    def forward(self, hidden: Tensor, memory: Tensor, keys: Tensor) -> Tensor:
        """The mix (B, K, width) of the cells (B, N, width) that each state (B, K, width) asks for."""
        return (
            self.weigh((keys[:, None] + self.query(hidden)[:, :, None]).tanh_())[..., 0].softmax(-1)
            @ memory
        )


class MaxoutCell(nn.Module):
    """An LSTM cell whose candidate is the larger of two linear maps. Att2in lets the photo in there, and only there."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.linear = nn.Linear(2 * width, 5 * width)

    def forward(
        self, x: Tensor, hidden: Tensor, cell: Tensor, extra: Tensor | float = 0.0
    ) -> list[Tensor]:
        gates, candidates = self.linear(torch.cat([x, hidden], -1)).split(
            [3 * self.width, 2 * self.width], -1
        )
        enter, forget, leave = gates.sigmoid().chunk(3, -1)
        cell = forget * cell + enter * torch.maximum(*(candidates + extra).chunk(2, -1))
        return [leave * cell.tanh(), cell]


class Recurrent(Captioner):
    """A cache's `beams` are the hidden state and the cell state, each (B, K, width)."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        features = self.encoder.width
        norm: nn.Module = nn.LayerNorm(features, elementwise_affine=False)
        if settings.by_channel:
            # Adam moves a layer's output the further, the more inputs it has, and most of all along what they share.
            # Thousands of features would drive the attention's tanh to its ends, so they are centred and start small.
            norm = nn.BatchNorm1d(features, momentum=0.02)
            nn.init.constant_(norm.weight, settings.width / features)
        self.narrow = nn.Sequential(norm, nn.Linear(features, settings.width))
        self.embedding = nn.Embedding(len(vocabulary), settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.width, len(vocabulary))

    @abstractmethod
    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        """Update the states with the embedded words (B, K, width), and give what the output layer reads."""

    def project(self, features: Tensor) -> Tensor:
        cells = self.drop_cells(features)[0]
        return self.dropout(self.narrow(cells.flatten(0, 1)).unflatten(0, cells.shape[:2]).relu())

    def score(self, memory: Tensor, tokens: Tensor) -> Tensor:
        return Packing(tokens != PAD).unpack(self.score_words(memory, tokens))

    def score_words(self, memory: Tensor, tokens: Tensor) -> Tensor:
        # With each photo's captions from the longest to the shortest, whole columns end early and are left out.
        lengths, order = (tokens != PAD).sum(2).sort(1, descending=True)
        longest, beams = lengths.amax(0).tolist(), tokens.shape[1]
        inputs = self.dropout(self.embedding(shifted(tokens).take_along_dim(order[..., None], 1)))
        cache, states = self.start(memory, beams), []
        for position, word in enumerate(inputs.unbind(2)):
            going = max(sum(length > position for length in longest), 1)
            cache.beams = [state[:, :going] for state in cache.beams]
            states.append(
                nn.functional.pad(self.advance(word[:, :going], cache), (0, 0, 0, beams - going))
            )
        hidden = torch.stack(states, 2).take_along_dim(order.argsort(1)[..., None, None], 1)
        return self._predict(Packing(tokens != PAD).pack(hidden))

    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        return self._predict(self.advance(self.dropout(self.embedding(tokens)), cache))

    def _predict(self, hidden: Tensor) -> Tensor:
        return self.output(self.dropout(hidden)).float().log_softmax(-1)


class ShowAttendTell(Recurrent):
    """Soft attention with a gate, and a deep output layer that reads the context too. Also paper 1's baseline."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        width = settings.width
        self.first, self.gate = nn.Linear(width, 2 * width), nn.Linear(width, 1)
        self.attention = AdditiveAttention(width, settings.attention_width)
        self.cell, self.deep = nn.LSTMCell(2 * width, width), nn.Linear(2 * width, width)

    def start(self, memory: Tensor, beams: int) -> Cache:
        states = self.first(memory.mean(1, keepdim=True)).tanh().expand(-1, beams, -1)
        return Cache([memory, self.attention.key(memory)], list(states.chunk(2, -1)))

    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        hidden, cell = cache.beams
        context = self.gate(hidden).sigmoid() * self.attention(hidden, *cache.photos)
        states = self.cell(
            torch.cat([word, context], -1).flatten(0, 1), (hidden.flatten(0, 1), cell.flatten(0, 1))
        )
        cache.beams = [state.unflatten(0, word.shape[:2]) for state in states]
        return self.deep(torch.cat([cache.beams[0], context], -1)).relu()


class FC(Recurrent):
    """The photo is one vector, read once, as the state that the LSTM starts from."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.cell = MaxoutCell(settings.width)
        with torch.no_grad():
            # Half of the units start out closed to words and slow to forget, or the photo fades within a few words.
            (enter, forget, *_), half = (
                self.cell.linear.bias.split(settings.width),
                settings.width // 2,
            )
            enter[:half], forget[:half], forget[half:] = -4, 4, 1
            self.embedding.weight *= 0.3  # so that the words do not drown it
        # Mean features are much alike from photo to photo, so what they share is taken out.
        self.centre = nn.BatchNorm1d(self.encoder.width, momentum=0.02, affine=False)

    def project(self, features: Tensor) -> Tensor:
        with (
            evaluating(self.centre) if len(features) == 1 else nullcontext()
        ):  # one photo has no statistics
            centred = self.centre(features.mean(1))
        return self.dropout(self.narrow(centred[:, None]))

    def start(self, memory: Tensor, beams: int) -> Cache:
        return Cache([], [state.expand(-1, beams, -1) for state in (memory.tanh() / 2, memory)])

    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        cache.beams = self.cell(word, *cache.beams)
        return cache.beams[0]


class Att2in(Recurrent):
    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.attention = AdditiveAttention(settings.width, settings.attention_width)
        self.context = nn.Linear(settings.width, 2 * settings.width)
        self.cell = MaxoutCell(settings.width)

    def start(self, memory: Tensor, beams: int) -> Cache:
        nothing = memory.new_zeros(len(memory), beams, self.settings.width)
        return Cache([memory, self.attention.key(memory)], [nothing, nothing])

    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        hidden, cell = cache.beams
        cache.beams = self.cell(
            word, hidden, cell, self.context(self.attention(hidden, *cache.photos))
        )
        return cache.beams[0]
