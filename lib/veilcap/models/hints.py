"""What SigLIP itself knows of words, for a decoder that has met most of them only a few times. Notebook 13 shows it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from veilcap.data.vocabulary import Vocabulary
from veilcap.models.siglip import WIDTH, SiglipText


class WordHints(nn.Module):
    """How well each word suits a photo, by SigLIP's two halves. A gate learns at which words of a caption to listen."""

    vectors: Tensor

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.register_buffer(
            "vectors", torch.zeros(words, WIDTH)
        )  # saved, so that captioning needs no text half
        self.norm, self.gate = nn.LayerNorm(WIDTH), nn.Linear(width, 1)

    def read(self, vocabulary: Vocabulary, backbone: str) -> None:
        vectors = SiglipText(backbone).vectors([f"a photo of {word}." for word in vocabulary.words])
        self.vectors.copy_(
            F.normalize(vectors - vectors.mean(0))
        )  # without what all these sentences share

    def forward(self, pooled: Tensor) -> Tensor:
        """Pooled vectors (B, 768) to a score for each word (B, V)."""
        return self.norm(pooled) @ self.vectors.T
