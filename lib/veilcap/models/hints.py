"""What SigLIP itself knows of words, for a decoder that has met most of them only a few times.

Notebook 13 shows it at work.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from veilcap.data.vocabulary import Vocabulary
from veilcap.models.siglip import WIDTH, SiglipText


class WordHints(nn.Module):
    """How well each word suits a photo, by SigLIP's two halves.

    The decoder uses `gate` to learn at which places in a caption it should listen.
    """

    vectors: Tensor

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        # These are saved with the weights, so that captioning needs no text half.
        self.register_buffer("vectors", torch.zeros(words, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.gate = nn.Linear(width, 1)

    def read(self, vocabulary: Vocabulary, backbone: str) -> None:
        """Fill `vectors` (V, 768) with what the text half makes of each word."""
        sentences = [f"a photo of {word}." for word in vocabulary.words]
        vectors = SiglipText(backbone).vectors(sentences)
        centred = vectors - vectors.mean(0)  # without what all these sentences share
        self.vectors.copy_(F.normalize(centred))

    def forward(self, pooled: Tensor) -> Tensor:
        """Pooled vectors (B, 768) to a score for each word (B, V)."""
        return self.norm(pooled) @ self.vectors.T
