"""The transformer captioner: paper 1's (section 3.3), the object relation transformer, and our default."""

import math

import torch
from torch import Tensor, nn

from veilcap.data.vocabulary import PAD, Vocabulary
from veilcap.models.attention import Attention, Geometry, by_head, sinusoids
from veilcap.models.captioner import Cache, Captioner, Packing, shifted
from veilcap.models.hints import WordHints
from veilcap.models.settings import ModelSettings
from veilcap.support.errors import UsageError


class Residual(nn.Module):
    """Add and norm. Paper 1 normalises the sum; normalising the input instead trains in fewer steps."""

    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(settings.dropout)
        self.pre_norm = settings.pre_norm

    def enter(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: Tensor, change: Tensor) -> Tensor:
        x = x + self.dropout(change)
        return x if self.pre_norm else self.norm(x)


class FeedForward(Residual):
    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__(width, settings)
        self.up, self.down = (
            nn.Linear(width, settings.feedforward),
            nn.Linear(settings.feedforward, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(x, self.down(self.up(self.enter(x)).relu()))


class EncoderLayer(Residual):
    def __init__(self, width: int, settings: ModelSettings) -> None:
        super().__init__(width, settings)
        self.attention = Attention(width, width, settings.attention_width, settings.heads)
        self.geometry = Geometry(settings.grid, settings.heads) if settings.geometric else None
        self.feedforward = FeedForward(width, settings)

    def forward(self, x: Tensor, kept: Tensor | None = None) -> Tensor:
        attend, entered = self.attention, self.enter(x)
        bias = None if self.geometry is None else self.geometry(kept)
        return self.feedforward(
            self.leave(
                x, attend.output(attend(attend.query(entered), attend.key_value(entered), bias))
            )
        )


class DecoderLayer(nn.Module):
    def __init__(self, memory_width: int, settings: ModelSettings) -> None:
        super().__init__()
        width, sizes = settings.width, (settings.attention_width, settings.heads)
        self.words, self.around_words = Attention(width, width, *sizes), Residual(width, settings)
        self.cells, self.around_cells = (
            Attention(width, memory_width, *sizes),
            Residual(width, settings),
        )
        self.feedforward = FeedForward(width, settings)

    def forward(
        self, x: Tensor, packing: Packing, cells: Tensor, past: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Takes rows (words, width), and the keys and values of the cells and of the `past` words (B, K, t, 2A)."""
        entered = self.around_words.enter(x)
        queries, pairs = (
            packing.unpack(self.words.query(entered)),
            packing.unpack(self.words.key_value(entered)),
        )
        if past is not None:
            pairs = torch.cat([past.to(pairs.dtype), pairs], 2)
        mixed = self.words(queries.flatten(0, 1), pairs.flatten(0, 1), causal=past is None)
        x = self.around_words.leave(
            x, self.words.output(packing.pack(mixed.reshape(queries.shape)))
        )

        queries = packing.unpack(self.cells.query(self.around_cells.enter(x)))
        mixed = self.cells(
            queries.flatten(1, 2), cells
        )  # a photo's captions share its keys and values
        x = self.around_cells.leave(
            x, self.cells.output(packing.pack(mixed.reshape(queries.shape)))
        )
        return self.feedforward(x), pairs


class Transformer(Captioner):
    def __init__(self, settings: ModelSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        features, summaries = self.encoder.width, self.encoder.summaries
        if settings.geometric and summaries:
            raise UsageError("geometric attention needs a grid and nothing else, as a ResNet gives")
        memory = settings.encoder_width or features
        self.narrow = nn.Sequential(
            nn.LayerNorm(features, elementwise_affine=False), nn.Linear(features, memory)
        )
        if not settings.encoder_width:
            self.narrow = nn.Sequential()
        self.places = (
            None
            if settings.geometric
            else nn.Parameter(0.02 * torch.randn(summaries + settings.grid**2, memory))
        )
        self.encoder_layers = nn.ModuleList(
            EncoderLayer(memory, settings) for _ in range(settings.encoder_layers)
        )
        self.memory_norm = nn.LayerNorm(memory) if settings.pre_norm else nn.Identity()

        self.embedding = nn.Embedding(len(vocabulary), settings.width)
        nn.init.normal_(self.embedding.weight, std=0.5 / math.sqrt(settings.width))
        self.dropout = nn.Dropout(settings.dropout)
        self.decoder_layers = nn.ModuleList(
            DecoderLayer(memory, settings) for _ in range(settings.decoder_layers)
        )
        self.output_norm = nn.LayerNorm(settings.width) if settings.pre_norm else nn.Identity()
        self.output = (
            None if settings.tied else nn.Linear(settings.width, len(vocabulary), bias=False)
        )
        self.output_bias = nn.Parameter(torch.zeros(len(vocabulary)))
        self.hints = WordHints(len(vocabulary), settings.width) if settings.word_hints else None
        self.carried = (
            features // memory if settings.word_hints else 0
        )  # the memory's last rows: the pooled vector

    def project(self, features: Tensor) -> Tensor:
        pooled, (features, kept) = features[:, 0], self.drop_cells(features)
        x = self.narrow(features)
        if self.places is not None:
            x = x + (self.places if kept is None else nn.functional.embedding(kept, self.places))
        x = self.dropout(x)
        for layer in self.encoder_layers:
            x = layer(x, kept)
        if self.hints is None:
            return self.memory_norm(x)
        likeliest = (
            self.hints(pooled).softmax(1) @ self.embedding.weight * self.settings.width
        )  # as one more cell
        cells = self.memory_norm(torch.cat([x, likeliest[:, None]], 1))
        return torch.cat([cells, pooled.unflatten(1, (self.carried, -1))], 1)

    def score(self, memory: Tensor, tokens: Tensor) -> Tensor:
        return Packing(tokens != PAD).unpack(self.score_words(memory, tokens))

    def score_words(self, memory: Tensor, tokens: Tensor) -> Tensor:
        packing = Packing(tokens != PAD)
        x = self.dropout(packing.pack(self._embed(shifted(tokens), 0)))
        for layer, cells in zip(self.decoder_layers, self._cells(memory), strict=True):
            x, _ = layer(x, packing, cells)
        return self._predict(x, packing, self._hints(memory))

    def start(self, memory: Tensor, beams: int) -> Cache:
        nothing = memory.new_zeros(len(memory), beams, 0, 2 * self.settings.attention_width)
        # Each step reads all the cells, head by head, and does so twice as fast if they lie in that order.
        cells = [by_head(pairs, self.settings.heads).contiguous() for pairs in self._cells(memory)]
        return Cache([*cells, self._hints(memory)], [nothing] * len(self.decoder_layers))

    def step(self, tokens: Tensor, cache: Cache) -> Tensor:
        packing = Packing(torch.ones(*tokens.shape, 1, dtype=torch.bool))
        x = packing.pack(self._embed(tokens[..., None], cache.position))
        for index, layer in enumerate(self.decoder_layers):
            x, cache.beams[index] = layer(x, packing, cache.photos[index], cache.beams[index])
        cache.position += 1
        return self._predict(x, packing, cache.photos[-1]).unflatten(0, tokens.shape)

    def attention_maps(self, memory: Tensor, tokens: Tensor) -> Tensor:
        """Where the last layer looks while it chooses each token: (B, K, T, grid, grid)."""
        attention, seen = self.decoder_layers[-1].get_submodule("cells"), []
        assert isinstance(attention, Attention)
        with attention.register_forward_pre_hook(
            lambda _, inputs: seen.append(attention.weights(*inputs))
        ):
            self.score_words(memory, tokens)
        return (
            seen[0]
            .narrow(-1, self.encoder.summaries, self.settings.grid**2)
            .reshape(*tokens.shape, self.settings.grid, -1)
        )

    def _cells(self, memory: Tensor) -> list[Tensor]:
        cells = memory[:, : memory.shape[1] - self.carried]
        return [layer.get_submodule("cells.key_value")(cells) for layer in self.decoder_layers]

    def _hints(self, memory: Tensor) -> Tensor:
        return self.hints(memory[:, -self.carried :].flatten(1)) if self.hints else memory[:, 0, :0]

    def _embed(self, tokens: Tensor, first: int) -> Tensor:
        positions = torch.arange(first, first + tokens.shape[-1], device=tokens.device)
        return self.embedding(tokens) * math.sqrt(self.settings.width) + sinusoids(
            positions, self.settings.width
        )

    def _predict(self, x: Tensor, packing: Packing, hints: Tensor) -> Tensor:
        x, weight = (
            self.output_norm(x),
            (self.embedding if self.output is None else self.output).weight,
        )
        logits = nn.functional.linear(x, weight, self.output_bias)
        if self.hints:
            photos = packing.pack(
                torch.arange(len(hints), device=x.device)[:, None, None].expand(packing.shape)
            )
            logits = logits.addcmul(self.hints.gate(x), hints.index_select(0, photos))
        return logits.float().log_softmax(-1)
