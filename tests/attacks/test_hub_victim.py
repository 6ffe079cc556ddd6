"""A hub model as the victim: SmolVLM's own processor and architecture, with tiny random weights."""

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

import veilcap
from veilcap.attacks.hub_victim import MAX_NEW_TOKENS, PROMPT
from veilcap.attacks.victims import load_victim
from veilcap.data.samples import sample
from veilcap.models.encoder import to_image
from veilcap.photos import Photo

HUB_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    config = AutoConfig.from_pretrained(HUB_MODEL)
    small = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config.vision_config.update(small)
    config.text_config.update(
        small | {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.5}
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    AutoProcessor.from_pretrained(HUB_MODEL).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def victim(folder):
    return load_victim(folder, "cpu")


def test_it_reads_as_the_models_own_users_do(folder, victim):
    processor = AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    content = [
        {"type": "image", "image": Image.fromarray(sample("cat").pixels)},
        {"type": "text", "text": PROMPT},
    ]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    (output,) = model.generate(**inputs, num_beams=3, max_new_tokens=MAX_NEW_TOKENS)
    answer = output[inputs["input_ids"].shape[1] :]
    theirs = processor.decode(answer, skip_special_tokens=True).split()
    assert theirs
    assert veilcap.caption(sample("cat").path, folder).split() == theirs


def test_scoring_agrees_with_generating_and_reaches_the_pixels(victim):
    image = to_image(sample("cat").pixels, victim.size)[None].requires_grad_()
    memory = victim.encode(image)
    said = victim.generate(memory.detach(), 1)
    scores = victim.score(memory, said)[0]
    assert scores.argmax(1).tolist() == said[0]
    assert torch.autograd.grad(scores[0, said[0][0]], image)[0].any()


def test_the_optimiser_sees_nearly_what_the_processor_gives(victim):
    pixels = sample("coffee").pixels
    theirs = victim._processed(pixels)["pixel_values"].reshape(3, victim.size, -1)
    assert (theirs - victim.normalise(to_image(pixels, victim.size))).abs().mean() < 0.02


def test_a_sentence_too_long_to_be_generated_is_refused(victim):
    with pytest.raises(veilcap.UsageError, match="at most 29 tokens"):
        victim.tokenise("a dog " * 15)


def test_a_cloak_is_judged_on_the_saved_file(victim, tmp_path):
    pixels = np.ascontiguousarray(sample("cat").pixels[::3, ::3])
    cloaked = veilcap.cloak(pixels, tmp_path / "a.png", say="a dog", model=victim, steps=4, beam=1)
    assert (cloaked.photo.rgb != pixels).any()
    assert cloaked.after == victim.read([Photo(np.array(Image.open(tmp_path / "a.png")))], 1)[0]
    assert not cloaked.met
