"""Each family of hub models as the victim, with tiny random weights and a dozen words."""

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import veilcap
from veilcap.attacks.channels import SAVED, Canvas
from veilcap.attacks.hub_victim import MAX_NEW_TOKENS, PROMPT
from veilcap.attacks.victims import load_victim
from veilcap.data.samples import sample
from veilcap.photos import Photo

WORDS = [
    "[PAD]",
    "[START]",
    "[END]",
    "[UNK]",
    "<image>",
    "a",
    "dog",
    "cat",
    "runs",
    "sits",
    "on",
    "grass",
]
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SMALL["initializer_range"] = 0.3  # large enough for the picture to decide the words
VISION = SMALL | {"image_size": 32, "patch_size": 8}
IDS = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SQUASH = {"size": {"height": 32, "width": 32}}
CROP = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
PHOTO = np.ascontiguousarray(sample("coffee").pixels[::4, ::4])


def tokenizer():
    numbers = {word: number for number, word in enumerate(WORDS)}
    words = Tokenizer(models.WordLevel(numbers, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    marks = dict(zip(["pad_token", "bos_token", "eos_token", "unk_token"], WORDS, strict=False))
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=words, extra_special_tokens={"image_token": "<image>"}, **marks
    )


def llava():
    vision = hf.CLIPVisionConfig(**VISION)
    text = hf.LlamaConfig(**SMALL, **IDS)
    config = hf.LlavaConfig(
        vision_config=vision, text_config=text, image_token_index=4, vision_feature_layer=-1
    )
    template = "<image> {{ messages[0].content[1].text }} Answer:"
    settings = {
        "patch_size": 8,
        "vision_feature_select_strategy": "default",
        "num_additional_image_tokens": 1,
    }
    processor = hf.LlavaProcessor(
        hf.CLIPImageProcessor(**CROP), tokenizer(), chat_template=template, **settings
    )
    return hf.LlavaForConditionalGeneration(config), processor


def vit_gpt2():
    decoder = hf.GPT2Config(
        n_embd=32, n_layer=1, n_head=2, initializer_range=0.3, tie_word_embeddings=False, **IDS
    )
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        hf.ViTConfig(**VISION), decoder
    )
    # It has no processor that joins the last two.
    return hf.VisionEncoderDecoderModel(config), hf.ViTImageProcessor(**SQUASH), tokenizer()


def blip():
    text = SMALL | IDS | {"eos_token_id": 3, "sep_token_id": 2}  # it ends with its separator
    config = hf.BlipConfig(text_config=text, vision_config=VISION, initializer_range=0.3)
    processor = hf.BlipProcessor(hf.BlipImageProcessor(**SQUASH), tokenizer())
    return hf.BlipForConditionalGeneration(config), processor


def git():
    config = hf.GitConfig(vision_config=VISION, **SMALL, **IDS)
    return hf.GitForCausalLM(config), hf.GitProcessor(hf.CLIPImageProcessor(**CROP), tokenizer())


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=[llava, vit_gpt2, blip, git])
def family(request, tmp_path_factory):
    """The victim, and what its model says of pixels by the route that its own users take."""

    def caption(pixels):
        text = {"text": f"<image> {PROMPT} Answer:"} if request.param is llava else {}
        inputs = processor(images=Image.fromarray(pixels), return_tensors="pt", **text)
        said = model.eval().generate(**inputs, max_new_tokens=MAX_NEW_TOKENS)[0]
        prompt_length = inputs["input_ids"].shape[1] if text else 0
        return tokenizer().decode(said[prompt_length:], skip_special_tokens=True)

    for seed in range(20):  # some random models end at once, or say only marks
        torch.manual_seed(seed)
        model, processor, *others = request.param()
        if caption(PHOTO):
            break
    folder = saved(tmp_path_factory.mktemp("tiny"), model, processor, *others)
    return load_victim(folder, "cpu"), caption


def test_it_reads_as_its_own_users_do_and_scores_what_it_says(family):
    victim, caption = family
    assert victim.read([Photo(PHOTO)], 1) == [caption(PHOTO)] != [""]
    canvas = Canvas(Photo(PHOTO), victim.size, victim.device, shorter=victim.shorter)
    memory = victim.encode(canvas.clean[None])
    said = victim.generate(memory, 1)
    assert victim.score(memory, said)[0].argmax(1).tolist() == said[0]
    assert victim.tokenise("a dog") == [5, 6, 2]


@pytest.mark.parametrize("pixels", [PHOTO, PHOTO.swapaxes(0, 1).copy()], ids=["wide", "tall"])
def test_the_gradient_reaches_the_pixels_that_the_model_sees(family, pixels):
    victim, _ = family
    canvas = Canvas(Photo(pixels), victim.size, victim.device, shorter=victim.shorter)
    change = torch.zeros(canvas.shape, requires_grad=True)
    image = canvas.seen(change, pixels)
    (theirs,) = victim._processed(pixels)["pixel_values"]
    assert (victim.normalise(image) - theirs).abs().mean() < 0.06
    victim.score(victim.encode(image[None]), [[5, 6, 2]])[0][1, 6].backward()
    assert change.grad[:, 16, 16].any() and change.grad[:, 0, 0].any() == (not victim.shorter)


def test_a_cloak_is_judged_by_what_its_own_users_get(family, tmp_path):
    victim, caption = family
    word = caption(PHOTO).split()[0]
    cloaked = veilcap.cloak(PHOTO, tmp_path / "a.png", hide=[word], model=victim, steps=3, beam=1)
    assert cloaked.after == caption(np.array(Image.open(tmp_path / "a.png")))
    assert (cloaked.photo.rgb != PHOTO).any()

    # Decoding is slow, so only the saved file is read with every beam.
    saved_beams = [reading.beam for reading in cloaked.readings if reading.channel == SAVED]
    shared_beams = [reading.beam for reading in cloaked.readings if reading.channel != SAVED]
    assert saved_beams == [1, 2, 3, 4, 5]
    assert shared_beams == [1, 1, 1]


@pytest.mark.parametrize(
    "settings",
    [
        CROP | {"size": {"height": 40, "width": 40}},
        CROP | {"do_center_crop": False},
        CROP | {"do_normalize": False},
    ],
)
def test_a_processor_that_an_attack_cannot_follow_is_refused(tmp_path, settings):
    with pytest.raises(veilcap.VeilcapError, match="cannot follow"):
        load_victim(
            saved(tmp_path, git()[0], hf.CLIPImageProcessor(**settings), tokenizer()), "cpu"
        )


def test_missing_or_damaged_weights_are_refused(tmp_path):
    path = saved(tmp_path, *blip()) / "model.safetensors"
    save_file(
        {
            name: each.clone()
            for name, each in load_file(path).items()
            if "crossattention" not in name
        },
        path,
    )
    with pytest.raises(
        veilcap.VeilcapError, match=r"lack 10 of the model's tensors, such as \S+crossattention"
    ):
        load_victim(tmp_path, "cpu")
    whole = blip()[0].state_dict().items()
    save_file(
        {name: (each[1:] if "patch_emb" in name else each).clone() for name, each in whole}, path
    )
    with pytest.raises(
        veilcap.VeilcapError, match=r"patch_embedding.bias, or have them in another shape"
    ):
        load_victim(tmp_path, "cpu")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(veilcap.VeilcapError, match="could not be loaded"):
        load_victim(tmp_path, "cpu")


@pytest.mark.parametrize("named", [True, False])
def test_a_model_without_its_vocabulary_is_refused(tmp_path, named):
    saved(tmp_path, blip()[0], hf.BlipImageProcessor(**SQUASH))
    if named:
        (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    with pytest.raises(veilcap.VeilcapError, match="lack the tokeniser's vocabulary"):
        load_victim(tmp_path, "cpu")


def test_weights_in_torchs_own_file_load_as_tensors_and_as_nothing_else(tmp_path):
    model, *others = vit_gpt2()
    (saved(tmp_path, model, *others) / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert torch.equal(
        load_victim(tmp_path, "cpu").model.decoder.lm_head.weight, model.decoder.lm_head.weight
    )
    torch.save({"photo": Photo(PHOTO)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(veilcap.VeilcapError, match="could not be loaded: Weights only"):
        load_victim(tmp_path, "cpu")
