"""LSTM captioners: Show, Attend and Tell (Xu et al. 2015), and FC and Att2in (Rennie et al. 2017).

They step through LSTM cells and do not use `nn.LSTM`, since cuDNN refuses a backward pass in
evaluation mode, and an attack needs one.

Shapes: B photos, K captions (or beams) for each, T tokens, N cells of the grid, V words.
"""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from veilcap.data.vocabulary import PAD, Vocabulary
from veilcap.models.captioner import Cache, Captioner, Packing, evaluating, picked, shifted
from veilcap.models.settings import ModelSettings
from veilcap.support.devices import on_device_of


class AdditiveAttention(nn.Module):
    """Attention by a small network: a cell's logit is w · tanh(key + query)."""

    def __init__(self, width: int, attention_width: int) -> None:
        super().__init__()
        self.key = nn.Linear(width, attention_width)
        self.query = nn.Linear(width, attention_width)
        self.weigh = nn.Linear(attention_width, 1, bias=False)

    def forward(self, hidden: Tensor, memory: Tensor, keys: Tensor) -> Tensor:
        """The mix (B, K, width) of the cells (B, N, width) that each state (B, K, width) asks for.

        `keys` is `self.key(memory)`, which is the same for every word.
        """
        queries = self.query(hidden)  # (B, K, A)
        # tanh(x) is 2 · sigmoid(2x) - 1, and a CPU finds a sigmoid several times as fast.
        # The 1 would take the same from every cell's logit, which the softmax does not notice.
        doubled = torch.add(2 * queries[:, :, None], keys[:, None], alpha=2)  # (B, K, N, A)
        logits = 2 * self.weigh(doubled.sigmoid_())[..., 0]  # (B, K, N)
        return logits.softmax(-1) @ memory


class MaxoutCell(nn.Module):
    """An LSTM cell whose candidate is the larger of two linear maps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.linear = nn.Linear(2 * width, 5 * width)  # three gates and two candidates

    def forward(
        self, x: Tensor, hidden: Tensor, cell: Tensor, context: Tensor | float = 0.0
    ) -> list[Tensor]:
        """The next hidden state and cell state. `context` is added to the two candidates."""
        outputs = self.linear(torch.cat([x, hidden], -1))
        gates, candidates = outputs.split([3 * self.width, 2 * self.width], -1)
        input_gate, forget_gate, output_gate = gates.sigmoid().chunk(3, -1)
        first, second = (candidates + context).chunk(2, -1)
        cell = forget_gate * cell + input_gate * torch.maximum(first, second)
        hidden = output_gate * cell.tanh()
        return [hidden, cell]


class Recurrent(Captioner):
    """What the three share. A subclass writes `start` and `advance`.

    A cache's `beams` are the hidden state and the cell state, each (B, K, width).
    """

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        features = self.encoder.width
        norm: nn.Module
        if settings.by_channel:
            # Adam moves a layer's output the further, the more inputs it has, and most of all along
            # what they share. Thousands of features would drive the attention's tanh to its ends,
            # so they are centred and start small.
            norm = nn.BatchNorm1d(features, momentum=0.02)
            nn.init.constant_(norm.weight, settings.width / features)
        elif settings.standardise:
            norm = nn.LayerNorm(features, elementwise_affine=False)
        else:
            norm = nn.Identity()
        self.narrow = nn.Sequential(norm, nn.Linear(features, settings.width))
        self.embedding = nn.Embedding(len(vocabulary), settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = nn.Linear(settings.width, len(vocabulary))

    @abstractmethod
    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        """Update the states with embedded words (B, K, width). Give what the output layer reads."""

    def project(self, features: Tensor) -> Tensor:
        cells, _ = self.drop_cells(features)  # (B, N, features)
        rows = self.narrow(cells.flatten(0, 1))  # (B · N, width), as BatchNorm1d takes rows
        memory = rows.unflatten(0, cells.shape[:2]).relu()
        return self.dropout(memory)

    def score(self, memory: Tensor, tokens: Tensor) -> Tensor:
        packing = Packing(tokens != PAD)
        return packing.unpack(self.score_words(memory, tokens))

    def score_words(self, memory: Tensor, tokens: Tensor) -> Tensor:
        # Sort each photo's captions from the longest to the shortest. The later of the K columns
        # then end early for all photos, and the LSTM can leave them out from there on.
        is_word = tokens != PAD
        lengths, order = is_word.sum(2).sort(1, descending=True)  # each (B, K)
        column_lengths = lengths.amax(0).tolist()
        columns = len(column_lengths)
        inputs = on_device_of(memory, picked(shifted(tokens), order))
        words = self.dropout(self.embedding(inputs))  # (B, K, T, width)

        cache = self.start(memory, columns)
        outputs = []
        for position, word in enumerate(words.unbind(2)):
            active = sum(length > position for length in column_lengths)
            active = max(active, 1)
            cache.beams = [state[:, :active] for state in cache.beams]
            output = self.advance(word[:, :active], cache)  # (B, active, width)
            outputs.append(F.pad(output, (0, 0, 0, columns - active)))  # (B, K, width)

        hidden = torch.stack(outputs, 2)  # (B, K, T, width)
        hidden = picked(hidden, on_device_of(hidden, order.argsort(1)))  # undo the sorting
        return self._predict(Packing(is_word).pack(hidden))

    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        word = self.dropout(self.embedding(tokens))  # (B, K, width)
        hidden = self.advance(word, cache)
        return self._predict(hidden)

    def _predict(self, hidden: Tensor) -> Tensor:
        logits = self.output(self.dropout(hidden))  # (..., V)
        return logits.float().log_softmax(-1)


class ShowAttendTell(Recurrent):
    """Soft attention with a gate, and a deep output layer that reads the context too.

    It is also paper 1's baseline.
    """

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        width = settings.width
        self.first = nn.Linear(width, 2 * width)  # the first states, from the mean of the cells
        self.gate = nn.Linear(width, 1)  # how much the next word depends on the photo
        self.attention = AdditiveAttention(width, settings.attention_width)
        self.cell = nn.LSTMCell(2 * width, width)
        self.deep = nn.Linear(2 * width, width)

    def start(self, memory: Tensor, beams: int) -> Cache:
        states = self.first(memory.mean(1, keepdim=True)).tanh()  # (B, 1, 2 · width)
        states = states.expand(-1, beams, -1)
        keys = self.attention.key(memory)
        hidden, cell = states.chunk(2, -1)
        return Cache([memory, keys], [hidden, cell])

    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        memory, keys = cache.photos
        hidden, cell = cache.beams
        gate = self.gate(hidden).sigmoid()  # (B, K, 1)
        context = gate * self.attention(hidden, memory, keys)  # (B, K, width)

        # `nn.LSTMCell` takes rows (B · K, ...).
        inputs = torch.cat([word, context], -1).flatten(0, 1)
        hidden, cell = self.cell(inputs, (hidden.flatten(0, 1), cell.flatten(0, 1)))
        hidden = hidden.unflatten(0, word.shape[:2])
        cell = cell.unflatten(0, word.shape[:2])

        cache.beams = [hidden, cell]
        return self.deep(torch.cat([hidden, context], -1)).relu()


class FC(Recurrent):
    """The photo is one vector, read once, as the state that the LSTM starts from."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.cell = MaxoutCell(settings.width)
        with torch.no_grad():
            # Half of the units start out closed to words and slow to forget. Otherwise the photo
            # fades within a few words.
            input_bias, forget_bias, *_ = self.cell.linear.bias.split(settings.width)
            half = settings.width // 2
            input_bias[:half] = -4
            forget_bias[:half] = 4
            forget_bias[half:] = 1
            self.embedding.weight *= 0.3  # so that the words do not drown the photo
        # Mean features are much alike from photo to photo, so what they share is taken out.
        self.centre = nn.BatchNorm1d(self.encoder.width, momentum=0.02, affine=False)

    def project(self, features: Tensor) -> Tensor:
        mean = features.mean(1)  # (B, features)
        if len(mean) > 1:
            centred = self.centre(mean)
        else:  # one photo has no statistics, so the running ones are used
            with evaluating(self.centre):
                centred = self.centre(mean)
        memory = self.narrow(centred[:, None])  # (B, 1, width)
        return self.dropout(memory)

    def start(self, memory: Tensor, beams: int) -> Cache:
        hidden = memory.tanh() / 2  # what a half-open output gate makes of this cell state
        return Cache([], [hidden.expand(-1, beams, -1), memory.expand(-1, beams, -1)])

    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        hidden, cell = cache.beams
        hidden, cell = self.cell(word, hidden, cell)
        cache.beams = [hidden, cell]
        return hidden


class Att2in(Recurrent):
    """Attention whose result enters the LSTM at its candidates, and not at its gates."""

    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.attention = AdditiveAttention(settings.width, settings.attention_width)
        self.context = nn.Linear(settings.width, 2 * settings.width)
        self.cell = MaxoutCell(settings.width)

    def start(self, memory: Tensor, beams: int) -> Cache:
        zeros = memory.new_zeros(len(memory), beams, self.settings.width)
        keys = self.attention.key(memory)
        return Cache([memory, keys], [zeros, zeros])

    def advance(self, word: Tensor, cache: Cache) -> Tensor:
        memory, keys = cache.photos
        hidden, cell = cache.beams
        attended = self.attention(hidden, memory, keys)  # (B, K, width)
        hidden, cell = self.cell(word, hidden, cell, self.context(attended))
        cache.beams = [hidden, cell]
        return hidden
