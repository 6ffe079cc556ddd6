import itertools
import json
from dataclasses import replace

import pytest
import torch
import torchvision
from safetensors.torch import load_file

from veilcap.data.vocabulary import END, PAD, UNKNOWN, Vocabulary
from veilcap.models import decoding
from veilcap.models.backbones import Backbone, pretrained
from veilcap.models.captioner import Captioner, evaluating, padded
from veilcap.models.checkpoints import (
    SHIPPED,
    build_captioner,
    load_captioner,
    save_captioner,
    shipped_names,
)
from veilcap.models.checks import check_captioner
from veilcap.models.decoding import beam_search, describe, sample
from veilcap.models.encoder import Encoder, to_image
from veilcap.models.recurrent import AdditiveAttention
from veilcap.models.resampling import resize
from veilcap.models.settings import ModelSettings
from veilcap.models.transformer import Transformer
from veilcap.support.devices import pick_device
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.hub import IMAGENET

VOCABULARY = Vocabulary(["a", "dog", "runs"])
SMALL = ModelSettings(
    backbone="tiny",
    weights="random",
    size=24,
    grid=3,
    width=12,
    encoder_width=16,
    attention_width=8,
    heads=2,
    max_length=4,
)
KINDS = {
    "transformer": SMALL,
    "post-norm": replace(SMALL, pre_norm=False, tied=False, encoder_width=0),
    "ort": replace(SMALL, geometric=True),
    **{name: replace(SMALL, captioner=name) for name in ("sat", "fc", "att2in")},
    "unstandardised": replace(SMALL, captioner="att2in", standardise=False),
    "by-channel": replace(SMALL, captioner="att2in", by_channel=True),
}
IMAGES = torch.rand(6, 3, 24, 24, generator=torch.Generator().manual_seed(0))


def made(settings, sharpness=1.0):
    torch.manual_seed(1)
    model = build_captioner(settings, VOCABULARY).eval()
    for weight in model.parameters():
        weight.data *= sharpness
    return model


@pytest.fixture(params=KINDS)
def model(request):
    return made(KINDS[request.param], 3.0)


def test_each_captioner_passes_the_public_check(model):
    assert check_captioner(model)


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("penalty", [0.0, 1.0])
@pytest.mark.parametrize("kind", ["transformer", "att2in"])
def test_a_photo_that_stays_in_the_batch_keeps_its_caption(kind, penalty, beam, monkeypatch):
    model = made(replace(KINDS[kind], max_length=12, length_penalty=penalty), 3.0)
    memory = model.encode(IMAGES)
    at_once = beam_search(model, memory, beam)
    monkeypatch.setattr(decoding, "_time_to_look", lambda _, length, most: length in (8, most))
    assert torch.equal(beam_search(model, memory, beam), at_once)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
@pytest.mark.parametrize("kind", ["transformer", "att2in"])
def test_several_widths_in_one_batch_equal_each_by_itself(kind, penalty):
    model = made(replace(KINDS[kind], max_length=12, length_penalty=penalty), 3.0)
    widths = (3, 1, 2, 20, 5)
    for memory in model.encode(IMAGES):
        together = beam_search(model, torch.stack([memory] * len(widths)), widths)
        for row, width in zip(together, widths, strict=True):
            (alone,) = beam_search(model, memory[None], width)
            assert torch.equal(row[row != PAD], alone)


def test_the_check_finds_each_fault():
    class Blind(Transformer):
        def project(self, features):
            return super().project(features.detach())

    class Forgetful(Transformer):
        def step(self, tokens, cache):
            cache.position = 0
            return super().step(tokens, cache)

    class Uncached(Transformer):
        start = Captioner.start
        step = Captioner.step

    assert not check_captioner(Blind(SMALL, VOCABULARY)).gradients_reach_pixels
    assert not check_captioner(Forgetful(SMALL, VOCABULARY)).cached_decoding_is_right
    assert check_captioner(Uncached(SMALL, VOCABULARY))


def test_padding_and_neighbours_change_no_score(model):
    captions = [[[4, END], [4, 5, 6, END], [5, 5, END]], [[6, 6, END]]]
    memory = model.encode(IMAGES[:2])
    together = model.score(memory, padded(captions))
    for photo, own in enumerate(captions):
        for number, tokens in enumerate(own):
            alone = model.score(memory[photo : photo + 1], padded([[tokens]]))[0, 0]
            assert torch.allclose(together[photo, number, : len(tokens)], alone, atol=1e-3)


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_equals_exhaustive_search(model, penalty):
    model.settings = replace(model.settings, length_penalty=penalty)
    every = [
        [*said, END] for length in range(4) for said in itertools.product([4, 5, 6], repeat=length)
    ]
    memory = model.encode(IMAGES)
    tokens = padded([every] * len(IMAGES))
    totals = (
        model.score(memory, tokens).gather(3, tokens[..., None])[..., 0] * (tokens != PAD)
    ).sum(2)
    best = (totals / (tokens != PAD).sum(2) ** penalty).argmax(1)
    found = [
        [token for token in row if token != PAD] for row in beam_search(model, memory, 200).tolist()
    ]
    assert found == [every[index] for index in best]


def test_beam_1_is_greedy_and_a_batch_equals_its_photos(model):
    memory = model.encode(IMAGES)
    tokens = beam_search(model, memory, 1)[:, None]
    greedy = (
        model.score(memory, tokens)
        .index_fill(3, torch.tensor([0, 1, UNKNOWN]), -torch.inf)
        .argmax(3)
    )
    assert torch.equal(greedy[tokens != PAD], tokens[tokens != PAD])
    assert describe(model, IMAGES) == [describe(model, image[None])[0] for image in IMAGES]


def test_when_no_beam_ends_the_best_unfinished_one_is_given():
    model = made(SMALL)
    model.output_bias.data[[END, 5, UNKNOWN]] = torch.tensor([-torch.inf, 50, 60])
    assert describe(model, IMAGES[:1]) == ["dog dog dog dog"]


def test_samples_follow_the_models_distribution():
    model = made(SMALL)
    memory = model.encode(IMAGES[:1])
    tokens = sample(model, memory, 4000)[0]
    expected = model.score(memory, padded([[[END]]]))[0, 0, 0, [END, 4, 5, 6]].softmax(0)
    assert torch.allclose(
        tokens[:, 0].bincount(minlength=7)[[END, 4, 5, 6]] / 4000, expected, atol=0.03
    )
    assert (tokens[(tokens == END).cumsum(1).cumsum(1) > 1] == PAD).all()


def test_geometry_tells_near_cells_from_far_ones():
    bias = made(KINDS["ort"]).encoder_layers[0].geometry()[0]
    assert torch.equal(bias[:, 0, 1], bias[:, 4, 5])
    assert not torch.allclose(bias[:, 0, 1], bias[:, 0, 2])


@pytest.mark.parametrize("kind", ["transformer", "ort", "sat", "att2in"])
def test_cell_dropout_thins_the_grid_in_training_alone(kind):
    model = made(replace(KINDS[kind], cell_dropout=0.6))
    assert model.encode(IMAGES).shape[1] == 9
    assert model.train().encode(IMAGES).shape[1] == 4


def test_by_channel_takes_out_what_all_cells_share():
    model = made(replace(KINDS["by-channel"], dropout=0.0)).train()
    features = torch.rand(6, 9, 128)
    assert torch.allclose(
        model.project(features + 5 * torch.rand(128)), model.project(features), atol=1e-4
    )
    with pytest.raises(UsageError, match="by_channel is for"):
        replace(SMALL, by_channel=True)


def test_kept_cells_keep_their_geometry():
    model = made(
        replace(KINDS["ort"], cell_dropout=0.01, dropout=0.0), 3.0
    )  # which keeps all nine, and shuffles them
    features = model.encoder(IMAGES)
    whole = model.project(features)
    torch.manual_seed(0)
    _, kept = model.train().drop_cells(features)
    torch.manual_seed(0)
    assert not torch.equal(kept, kept.sort().values)
    assert torch.allclose(
        model.project(features), whole.take_along_dim(kept[..., None], 1), atol=1e-3
    )


def test_additive_attention_weighs_each_cell_by_the_tanh_of_key_and_query():
    torch.manual_seed(0)
    attention = AdditiveAttention(12, 8)
    hidden, memory = 3 * torch.randn(2, 4, 12), 3 * torch.randn(2, 9, 12)
    keys = attention.key(memory)
    pairs = keys[:, None] + attention.query(hidden)[:, :, None]
    weights = attention.weigh(pairs.tanh())[..., 0].softmax(-1)
    assert torch.allclose(attention(hidden, memory, keys), weights @ memory, atol=1e-5)


def test_attention_maps_are_distributions_over_the_grid():
    model = made(SMALL)
    maps = model.attention_maps(model.encode(IMAGES[:2]), padded([[[4, 5, END]]] * 2))
    assert maps.shape == (2, 1, 3, 3, 3)
    assert torch.allclose(maps.sum((3, 4)), torch.ones(2, 1, 3))


def test_evaluation_mode_is_restored_part_by_part():
    model = made(SMALL).train()
    before = [part.training for part in model.modules()]
    with evaluating(model):
        assert not any(part.training for part in model.modules())
    assert [part.training for part in model.modules()] == before
    assert not all(before)


def test_the_frozen_resnet_equals_torchvisions():
    resnet = torchvision.models.resnet18().eval()
    resnet.load_state_dict(load_file(pretrained("resnet18") / "model.safetensors"))
    images = resize(IMAGES[:2], 64, 64)
    expected = torch.nn.Sequential(*list(resnet.children())[:-2])(
        torchvision.transforms.Normalize(*IMAGENET)(images)
    )
    assert torch.allclose(
        Backbone(ModelSettings(backbone="resnet18"))(images), expected.flatten(2).mT, atol=1e-3
    )


@pytest.mark.parametrize("shape", [(64, 64), (63, 70), (66, 65)])
def test_a_frozen_resnet_gives_the_features_and_pixel_gradients_of_a_plain_one(shape):
    settings = ModelSettings(backbone="resnet18", weights="random")
    results = []
    for backbone in (Backbone(settings), Backbone(replace(settings, trained="all"))):
        images = resize(IMAGES[:2], *shape).double().requires_grad_()
        features = backbone.eval().double()(images)
        results.append((features, *torch.autograd.grad(features.square().sum(), images)))
    for frozen, plain in zip(*results, strict=True):
        assert (frozen - plain).norm() < 1e-3 * plain.norm()


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="it is for x86 alone"
)
def test_on_one_thread_a_frozen_resnet_keeps_its_values_and_avoids_the_slow_kernel(monkeypatch):
    backbone = Backbone(ModelSettings(backbone="resnet50", weights="random"))
    images = torch.rand(2, 3, 63, 70, requires_grad=True)
    threads = torch.get_num_threads()
    found = []
    slow = []
    torch.set_num_threads(1)
    try:
        for capability in ("AVX512", "DEFAULT"):
            monkeypatch.setattr(
                torch.backends.cpu, "get_cpu_capability", lambda name=capability: name
            )
            with torch.profiler.profile() as profile:
                features = backbone(images)
                found.append([features, *torch.autograd.grad(features.sum(), images)])
            slow.append(any("slow_conv" in event.name for event in profile.events()))
    finally:
        torch.set_num_threads(threads)
    for ours, plain in zip(*found, strict=True):
        assert (ours - plain).norm() < 0.01 * plain.norm()  # rounding can tip a ReLU
    assert slow == [False, True]


def test_frozen_batch_norms_keep_their_statistics():
    backbone = Backbone(
        ModelSettings(backbone="resnet18", weights="random", trained="blocks-2-4")
    ).train()
    backbone(resize(IMAGES, 64, 64))
    assert not backbone.network.bn1.running_mean.any()
    assert not backbone.network.layer1[0].bn1.running_mean.any()
    assert backbone.network.layer2[0].bn1.running_mean.any()


def test_a_backbone_can_learn_and_keep_its_statistics():
    settings = ModelSettings(
        backbone="resnet18", weights="random", trained="all", keep_statistics=True
    )
    backbone = Backbone(settings).train()
    images = resize(IMAGES, 64, 64)
    features = backbone(images)
    features.sum().backward()
    assert (
        backbone.network.layer2[0].bn1.weight.grad.any()
        and not backbone.network.layer2[0].bn1.running_mean.any()
    )
    assert torch.equal(features, backbone.eval()(images))


def test_six_frozen_channels_equal_the_widened_convolution():
    frozen = ModelSettings(
        backbone="resnet18", weights="random", streams="six-channel", size=64, grid=2
    )
    images = torch.cat([IMAGES[:2], IMAGES[2:4]], 1)
    assert torch.allclose(
        Encoder(frozen).eval()(images),
        Encoder(replace(frozen, trained="all")).eval()(images),
        atol=1e-3,
    )


def test_each_stream_reads_its_own_picture():
    both = torch.cat([IMAGES[:1], IMAGES[1:2]], 1)
    real = Encoder(replace(SMALL, streams="real"))
    assert torch.equal(Encoder(SMALL)(both), torch.cat([real(IMAGES[:1]), real(IMAGES[1:2])], 2))
    assert torch.equal(Encoder(replace(SMALL, streams="imaginary"))(both), real(IMAGES[1:2]))


def test_resizing_in_strips_equals_resizing_at_once():
    pixels = torch.randint(0, 256, (1300, 700, 3), dtype=torch.uint8)
    assert torch.allclose(
        to_image(pixels.numpy(), 24),
        resize(pixels.permute(2, 0, 1)[None] / 255, 24, 24)[0],
        atol=1e-5,
    )


def test_a_checkpoint_loads_what_was_saved(model, tmp_path):
    model.half().float()
    model.encoder = Encoder(model.settings).eval()
    save_captioner(model, tmp_path)
    tokens = padded([[[4, 5, END]]])
    loaded = load_captioner(tmp_path, "cpu")
    assert torch.allclose(
        loaded.score(loaded.encode(IMAGES[:1]), tokens),
        model.score(model.encode(IMAGES[:1]), tokens),
        atol=0.05,
    )
    assert {
        t.dtype for t in load_file(tmp_path / "model.safetensors").values() if t.is_floating_point()
    } == {torch.half}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "needs a newer veilcap"),
        ({"vocabulary": "a"}, "do not fit"),
        ({"settings": {"widht": 3}}, "damaged"),
        ({"settings": {"captioner": "os:getcwd"}}, "nor a subclass of Captioner"),
    ],
)
def test_a_bad_checkpoint_names_its_fault(tmp_path, change, message):
    save_captioner(made(SMALL), tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(VeilcapError, match=message):
        load_captioner(tmp_path)


def test_unknown_models_and_devices_are_wrong_calls():
    with pytest.raises(UsageError, match="nor a shipped captioner"):
        load_captioner("dual-steam")
    with pytest.raises(UsageError, match="no device"):
        pick_device("tpu")


def test_shipped_weights_keep_to_their_budget():
    sizes = [(SHIPPED / name / "model.safetensors").stat().st_size for name in shipped_names()]
    assert max(sizes) <= 20e6
    assert sum(sizes) <= 90e6


def test_dinov2_gives_its_class_token_and_a_grid():
    backbone = Backbone(ModelSettings(backbone="dinov2-small", weights="random"))
    assert backbone(torch.rand(1, 3, 28, 28)).shape == (1, 1 + 2 * 2, backbone.width)
