"""What the default captioner needs: joined corpora, new words, and a count of inventions."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import veilcap
from veilcap.data import sources
from veilcap.data.corpus import Corpus
from veilcap.data.corpus_regions import PUBLISHED, read_edges
from veilcap.data.readers import load_corpus
from veilcap.data.samples import sample
from veilcap.data.sources import Sources
from veilcap.encryption.ciphers import grey_cells
from veilcap.evaluation.inventions import NAMES, inventions
from veilcap.models.siglip import exactly
from veilcap.support.errors import UsageError

COPIES = f"{__name__}:kitchens"


def kitchens(folder):
    """Three photos that the scenes lack, with words that they lack."""
    examples = []
    for number, example in enumerate(load_corpus(folder).train[:3]):
        path = folder.parent / f"kitchen{number}.png"
        Image.open(example.path).rotate(90).save(path)
        examples.append(
            replace(example, name=path.name, path=path, captions=("a kitchen with a sink",))
        )
    return Corpus("kitchens", *((example,) for example in examples))


def test_joined_corpora_train_together_and_test_on_the_first(scenes):
    found = Sources(scenes)
    first = found.corpus("any")
    second = found.corpus(COPIES)
    both = found.corpus(f"any[5]+{COPIES}")
    assert both.train == first.train[:5] + second.train
    assert both.dev == first.dev + second.dev
    assert both.test == first.test
    regions = found.regions(f"any[5]+{COPIES}", "none")
    assert all(example.name in regions for example in both.train)


def test_new_words_join_a_trained_decoder_and_a_row_may_only_test_it(scenes, small_row, tmp_path):
    first = small_row.but(regions="none", epochs=1)
    grown = first.but(
        start_from=first, corpus=f"any+{COPIES}", new_words=True, rate=0.0, backbone_rate=0.0
    )
    record = veilcap.train(grown, scenes, tmp_path / "grown")
    (earlier,) = (tmp_path / "grown" / "earlier").iterdir()
    before = veilcap.load_captioner(earlier, "cpu")
    after = veilcap.load_captioner(tmp_path / "grown", "cpu")
    known = len(before.vocabulary)
    assert after.vocabulary.words[:known] == before.vocabulary.words
    assert "sink" in after.vocabulary.words[known:]
    assert torch.equal(after.embedding.weight[:known], before.embedding.weight)

    tested = veilcap.train(first.but(start_from=grown, test_only=True), scenes, tmp_path / "tested")
    assert tested["captions"] == record["captions"]
    assert "history" not in tested


def test_the_mscoco_sample_is_taken_by_its_ids_from_any_copy(tmp_path, monkeypatch):
    folder = tmp_path / "mscoco"
    folder.mkdir()
    sentences = [{"raw": f"a cat {n}"} for n in range(6)]
    images = []
    for number, split in enumerate(["test", "val", "train", "train"]):
        name = f"COCO_val2014_{number:012}.jpg"
        Image.new("RGB", (8, 8)).save(folder / name)
        images.append({"filename": name, "split": split, "sentences": sentences})
    (folder / "dataset_coco.json").write_text(json.dumps({"images": images}))

    ids = tmp_path / "ids.json"
    monkeypatch.setattr(sources, "COCO_SAMPLE", ids)
    ids.write_text(json.dumps({"ids": {"train": [0], "dev": [3], "test": [1]}}))
    splits = Sources(tmp_path).corpus("coco-sample").splits.values()
    assert [example.name[-5] for (example,) in splits] == ["0", "3", "1"]
    assert [len(example.captions) for (example,) in splits] == [5, 5, 5]

    ids.write_text(json.dumps({"ids": {"train": [0], "dev": [3], "test": [7]}}))
    with pytest.raises(UsageError, match="lacks 1 photos of the MSCOCO sample, such as number 7"):
        Sources(tmp_path).corpus("coco-sample")


def test_each_photo_of_the_mscoco_sample_has_published_regions():
    splits = json.loads(sources.COCO_SAMPLE.read_bytes())["ids"]
    ids = [number for split in splits.values() for number in split]
    names = read_edges(PUBLISHED / "coco-sample-protect.json.gz")
    assert sorted(ids) == sorted(int(name[-16:-4]) for name in names)


@pytest.mark.parametrize(
    ("caption", "reference", "person", "cover"),
    [
        ("two Women in hats", "A train.", True, True),
        ("a man with a sign", "A skier by a signal.", None, True),
        ("a mango", "A mask and a manual.", False, None),
    ],
)
def test_only_what_no_reference_names_is_invented(caption, reference, person, cover):
    assert inventions(caption, [reference]) == {"invents_person": person, "invents_cover": cover}


def test_grey_cells_keep_nothing_of_their_region_and_touch_nothing_else():
    box = veilcap.Box(4, 4, 16, 16)
    images = torch.rand(2, 3, 32, 32)
    first, second = (grey_cells(image, [box], bytes(32), bytes([200] * 12)) for image in images)
    inside = first[:, *box.slices].clone()
    assert torch.equal(inside, second[:1, *box.slices].expand(3, -1, -1))
    assert inside.std() > 0.05
    first[:, *box.slices] = images[0][:, *box.slices]
    assert torch.equal(first, images[0])


@pytest.fixture(scope="module")
def default():
    return veilcap.load_captioner("default", "cpu")


@pytest.mark.parametrize("name", ["coffee", "rocket", "cat"])
def test_the_default_captioner_puts_nobody_into_a_photo_without_people(default, name):
    assert not NAMES["person"] & set(veilcap.caption(sample(name).pixels, default).split())


def test_a_cloak_that_is_met_holds_with_and_without_rounding(default):
    pixels = np.array(Image.fromarray(sample("cat").pixels).resize((224, 224)))
    cloaked = veilcap.cloak(pixels, hide="cat", model=default, survive="none")
    assert cloaked.met
    assert cloaked.steps
    assert veilcap.caption(cloaked.photo, default) == cloaked.after
    with exactly():
        assert "cat" not in veilcap.caption(cloaked.photo, default).split()
