"""An image-to-text model from the hub as a victim: a chat model that reads one square picture, such as SmolVLM."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import Normalize

from veilcap.attacks.victims import Tokens, Victim
from veilcap.errors import UsageError, VeilcapError
from veilcap.hub import quietly
from veilcap.photos import Photo

PROMPT = "Describe this photo in one short sentence."
MAX_NEW_TOKENS = 30


class HubVictim(Victim):
    """`read` goes through the model's own processor and `generate`. Its memory is the picture's embedded tokens."""

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import AutoModelForImageTextToText, AutoProcessor

        try:
            with quietly():
                self.processor = AutoProcessor.from_pretrained(name)
                network = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32, use_safetensors=True)
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise UsageError(f"{name}: no checkpoint, nor an image-to-text model on the hub: {cause}") from error
        self.network: Any = network
        self.model = self.network.to(device).eval().requires_grad_(False)
        self.tokenizer, pictures = self.processor.tokenizer, self.processor.image_processor
        pictures.do_image_splitting = False  # its default of 13 to 17 tiles costs as many times more
        try:
            turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
            self.prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True)
            wide, tall = (self._inputs(np.zeros((*shape, 3), np.uint8)) for shape in ((64, 96), (96, 64)))
            self.ids, self.shape = wide["input_ids"], wide["pixel_values"].shape
            self.slots = self.ids == self.network.config.image_token_id
            self.size = self.shape[-1]
            if tall["pixel_values"].shape != self.shape or self.shape.numel() != 3 * self.size**2:
                raise ValueError("its pictures are not one square")
        except (AttributeError, KeyError, ValueError) as error:
            raise VeilcapError(f"{name}: is not a chat model that reads one square picture ({error})") from error
        self.normalise = Normalize(pictures.image_mean, pictures.image_std)
        ends = self.network.generation_config.eos_token_id
        self.end = ends[0] if isinstance(ends, list) else ends

    def tokenise(self, text: str) -> list[int]:
        tokens = self._tokens(text.strip() if self.prompt[-1].isspace() else f" {text.strip()}")
        if len(tokens) >= MAX_NEW_TOKENS:
            raise UsageError(f"the model says at most {MAX_NEW_TOKENS - 1} tokens, and {text!r} has {len(tokens)}")
        return [*tokens, self.end]

    def spellings(self, word: str) -> list[int]:
        return sorted({self._tokens(space + form)[0] for space in (" ", "") for form in (word, word.capitalize())})

    def text(self, tokens: Tokens) -> str:
        return " ".join(self.tokenizer.decode(tokens, skip_special_tokens=True).split())

    def encode(self, images: Tensor) -> Tensor:
        values = self.normalise(images).reshape(-1, *self.shape[1:])
        features = self.network.get_image_features(pixel_values=values)
        features = getattr(features, "pooler_output", features)
        return torch.stack(list(features)).reshape(len(images), int(self.slots.sum()), -1)

    def score(self, memory: Tensor, captions: Sequence[Tokens]) -> list[Tensor]:
        inputs = ((self._embedded(one, said[:-1]), len(said)) for one, said in zip(memory, captions, strict=True))
        outputs = (self.network(inputs_embeds=each, logits_to_keep=n, use_cache=False) for each, n in inputs)
        return [output.logits[0].log_softmax(-1) for output in outputs]

    @torch.no_grad()
    def generate(self, memory: Tensor, beam: int) -> list[list[int]]:
        return [self._generate(beam, inputs_embeds=self._embedded(picture, [])).tolist() for picture in memory]

    @torch.no_grad()
    def read(self, photos: Sequence[Photo], beam: int = 3) -> list[str]:
        outputs = (self._generate(beam, **self._inputs(photo.rgb)) for photo in photos)
        return [self.text(output[self.ids.shape[1] :].tolist()) for output in outputs]

    def _generate(self, beam: int, **inputs: Tensor) -> Tensor:
        with quietly():
            return self.network.generate(**inputs, num_beams=beam, do_sample=False, max_new_tokens=MAX_NEW_TOKENS)[0]

    def _inputs(self, picture: np.ndarray) -> Any:
        return self.processor(text=self.prompt, images=[Image.fromarray(picture)], return_tensors="pt").to(self.device)

    def _embedded(self, picture: Tensor, said: Tokens) -> Tensor:
        embed = self.network.get_input_embeddings()
        prompt = embed(self.ids).masked_scatter(self.slots[..., None], picture)
        return torch.cat([prompt, embed(torch.tensor([said], dtype=torch.long, device=self.device))], 1)

    def _tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
