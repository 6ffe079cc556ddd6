"""An image-to-text model from the hub as a victim: a chat model such as SmolVLM or LLaVA, or a plain captioner."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import Normalize

from veilcap.attacks.channels import Canvas
from veilcap.attacks.victim_interface import Tokens, Victim
from veilcap.photos import Photo
from veilcap.support.errors import UsageError, VeilcapError, cause
from veilcap.support.hub import quietly

PROMPT = "Describe this photo in one short sentence."
MAX_NEW_TOKENS = 30
TOLERANCE = 0.01  # between our image and the processor's, on average, with pixels in 0..1
PLAIN = {
    "blip": "input_ids",
    "git": "input_ids",
    "vision-encoder-decoder": "decoder_input_ids",
}  # what takes the words


class HubVictim(Victim):
    """`read` goes through the model's own processor and `generate`.

    A chat model's memory is the picture's embedded tokens. A plain captioner has no prompt, and keeps the image.
    """

    from_hub = True

    def __init__(self, name: str, device: torch.device) -> None:
        from transformers import (
            AutoImageProcessor,
            AutoModelForImageTextToText,
            AutoProcessor,
            AutoTokenizer,
        )

        load: Any = partial(
            AutoModelForImageTextToText.from_pretrained, ignore_mismatched_sizes=True
        )
        try:
            with quietly():
                network, loading = load(
                    name, dtype=torch.float32, weights_only=True, output_loading_info=True
                )
                self.plain = PLAIN.get(network.config.model_type, "")
                self.processor = (
                    AutoImageProcessor if self.plain else AutoProcessor
                ).from_pretrained(name)
                self.tokenizer: Any = getattr(
                    self.processor, "tokenizer", None
                ) or AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"{name}: no checkpoint, nor an image-to-text model on the hub: {cause(error)}"
            ) from error
        except Exception as error:  # of a damaged file, or of a library that its tokeniser needs
            raise VeilcapError(f"{name}: could not be loaded: {cause(error)}") from error
        unread = [*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])]
        if missing := sorted(
            key for key in unread if ".pooler." not in key
        ):  # which no decoder reads
            tensors = f"{len(missing)} of the model's tensors, such as {missing[0]}"
            raise VeilcapError(f"{name}: its files lack {tensors}, or have them in another shape")
        if self.tokenizer.get_vocab().keys() <= {*self.tokenizer.all_special_tokens}:
            raise VeilcapError(f"{name}: its files lack the tokeniser's vocabulary")
        self.network: Any = network
        self.model = self.network.to(device).eval().requires_grad_(False)
        try:
            self._prepare(getattr(self.processor, "image_processor", self.processor))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            kinds = "BLIP, GIT, an encoder-decoder, or a chat model that reads one square picture"
            raise VeilcapError(
                f"{name}: the model must be {kinds} ({' '.join(str(error).split()):.160})"
            ) from error

    def _prepare(self, pictures: Any) -> None:
        """Learn what the model is given, and make sure that an attack would see the same."""
        pictures.do_image_splitting = (
            False  # its default of 13 to 17 tiles costs as many times more
        )
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
        self.prompt = (
            ""
            if self.plain
            else self.processor.apply_chat_template([turn], add_generation_prompt=True)
        )
        self.normalise = Normalize(pictures.image_mean, pictures.image_std)
        self.shorter = (
            getattr(pictures, "do_center_crop", False) and pictures.size.get("shortest_edge")
        ) or 0
        y, x = np.indices((128, 256), np.uint8)
        ramps = np.dstack(
            [x, 2 * y, 255 - x // 2 - y]
        )  # all filters resize them alike, and any other step shows
        for picture in (ramps, ramps.swapaxes(0, 1)):
            inputs = self._inputs(picture)
            self.shape, self.size = inputs["pixel_values"].shape, inputs["pixel_values"].shape[-1]
            ours = Canvas(Photo(picture), self.size, self.device, shorter=self.shorter).clean
            theirs, limit = inputs["pixel_values"].flatten(), TOLERANCE / max(pictures.image_std)
            if (
                len(theirs) != ours.numel()
                or (self.normalise(ours).flatten() - theirs).abs().mean() > limit
            ):
                raise ValueError(
                    "its processor prepares a picture in a way that an attack cannot follow"
                )
        self.ids = self._generate(1, 1, **inputs)[:, :-1] if self.plain else inputs["input_ids"]
        self.slots = self.ids == (-1 if self.plain else self.network.config.image_token_id)
        config, ends = self.network.config, self.network.generation_config.eos_token_id
        self.end = (
            config.text_config.sep_token_id
            if config.model_type == "blip"
            else int(np.ravel(ends)[0])
        )

    def tokenise(self, text: str) -> list[int]:
        tokens = self._tokens(f" {text.strip()}" if self.prompt[-1:].strip() else text.strip())
        if len(tokens) >= MAX_NEW_TOKENS:
            raise UsageError(
                f"the model says at most {MAX_NEW_TOKENS - 1} tokens, and {text!r} has {len(tokens)}"
            )
        return [*tokens, self.end]

    def spellings(self, word: str) -> list[int]:
        return sorted(
            {
                self._tokens(space + form)[0]
                for space in (" ", "")
                for form in (word, word.capitalize())
            }
        )

    def text(self, tokens: Tokens) -> str:
        return " ".join(self.tokenizer.decode(tokens, skip_special_tokens=True).split())

    def encode(self, images: Tensor) -> Tensor:
        values = self.normalise(images).reshape(-1, *self.shape[1:])
        if self.plain:
            return values
        features = self.network.get_image_features(pixel_values=values)
        features = getattr(features, "pooler_output", features)
        return torch.stack(list(features)).reshape(len(images), int(self.slots.sum()), -1)

    def score(self, memory: Tensor, captions: Sequence[Tokens]) -> list[Tensor]:
        scores = []
        for picture, caption in zip(memory, captions, strict=True):
            kept = {} if self.plain else {"logits_to_keep": len(caption)}
            logits = self.network(
                **self._given(picture, caption[:-1]), **kept, use_cache=False
            ).logits
            scores.append(logits[0, -len(caption) :].log_softmax(-1))
        return scores

    @torch.no_grad()
    def generate(self, memory: Tensor, beam: int) -> list[list[int]]:
        if self.plain:
            return [
                self._generate(beam, pixel_values=image[None])[0, self.ids.shape[1] :].tolist()
                for image in memory
            ]
        return [self._generate(beam, **self._given(picture, []))[0].tolist() for picture in memory]

    @torch.no_grad()
    def read(self, photos: Sequence[Photo], beam: int = 3) -> list[str]:
        outputs = self._generate(beam, **self._inputs(*(photo.rgb for photo in photos)))
        return [self.text(output[self.ids.shape[1] :].tolist()) for output in outputs]

    def _generate(self, beam: int, length: int = MAX_NEW_TOKENS, **inputs: Any) -> Tensor:
        with quietly():
            return self.network.generate(
                **inputs, num_beams=beam, do_sample=False, max_new_tokens=length
            )

    def _inputs(self, *pictures: np.ndarray) -> Any:
        text = {} if self.plain else {"text": [self.prompt] * len(pictures)}
        images = [Image.fromarray(picture) for picture in pictures]
        return self.processor(**text, images=images, return_tensors="pt").to(
            self.device, self.network.dtype
        )

    def _given(self, picture: Tensor, said: Tokens) -> dict[str, Any]:
        """The network's inputs for one photo's memory and the tokens said so far."""
        tokens = self.ids.new_tensor([said])
        if self.plain:
            return {"pixel_values": picture[None], self.plain: torch.cat([self.ids, tokens], 1)}
        embed = self.network.get_input_embeddings()
        prompt = embed(self.ids).masked_scatter(self.slots[..., None], picture)
        return {"inputs_embeds": torch.cat([prompt, embed(tokens)], 1)}

    def _tokens(self, text: str) -> list[int]:
        return list(
            self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        )
