import importlib
import shutil
import sys
import types
from dataclasses import replace

import pytest
import torch
from PIL import Image

from veilcap.attacks.optimisers import AttackSettings
from veilcap.data.readers import load_corpus
from veilcap.data.regions import PUBLISHED, corpus_regions, read_edges, to_boxes
from veilcap.data.scenes import is_drawn
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.checkpoints import build_captioner
from veilcap.models.settings import ModelSettings
from veilcap.photos import read_rgb
from veilcap.regions.boxes import Box
from veilcap.report.results import quoted
from veilcap.studies import paper1
from veilcap.studies.lab import Lab
from veilcap.studies.rows import Cell
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import write_bytes
from veilcap.support.plugins import code_digest
from veilcap.training.inputs import Features, Images


def features(scenes, row, views):
    corpus = load_corpus(scenes)
    images = Images(
        corpus.train, corpus_regions(corpus, "faces"), views, 32, 0, torch.device("cpu")
    )
    model, computed = build_captioner(row.but(trained="none").model, Vocabulary([])).eval(), []
    model.encoder.backbone(0).register_forward_hook(
        lambda _, inputs, output: computed.append(len(output))
    )
    return Features(images, model), sum(computed)


def test_a_photo_without_regions_is_computed_once_for_all_ciphers(
    scenes, small_row, tmp_path, monkeypatch
):
    monkeypatch.setenv("VEILCAP_CACHE", str(tmp_path))
    cached, computed = features(scenes, small_row, ["drpe"])
    with_faces = sum(bool(cached.images.regions[example.name]) for example in cached.examples)
    assert 0 < with_faces < 32
    assert computed == 32 + with_faces
    assert features(scenes, small_row, ["aes-cbc"])[1] == with_faces
    assert features(scenes, small_row, ["drpe"])[1] == 0
    plan = [[5, 0, 9, 1]]
    assert torch.allclose(
        next(cached.batches(plan)), cached.encoder(next(cached.images.batches(plan))), atol=5e-3
    )

    entry = next(tmp_path.rglob(f"{cached.keys[0, 0][0]}.*"))
    entry.write_bytes(entry.read_bytes()[:-9])
    assert features(scenes, small_row, ["drpe"])[1] == 1


def test_each_photo_takes_the_views_in_turn(scenes, small_row):
    cached, _ = features(scenes, small_row, ["clear", "black"])
    cached.images.regions = {name: [(0, 0, 1, 1)] for name in cached.images.regions}
    cached = Features(cached.images, types.SimpleNamespace(encoder=cached.encoder))
    first, second = (next(cached.images.batches([[0]], epoch)) for epoch in (0, 1))
    assert first.any() and not second.any()
    assert torch.allclose(next(cached.batches([[0]], 3)), cached.encoder(second), atol=5e-3)


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_bytes(tmp_path / "record.json", b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"No space.*record\.json"):
        write_bytes(tmp_path / "record.json", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_users_cipher_gets_a_record_that_follows_its_code(
    scenes, small_row, tmp_path, monkeypatch
):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(
        "LEVEL = 0.5\ndef dim(image, boxes, key, nonce):\n    return image * LEVEL", vars(notebook)
    )
    lab, row = (
        Lab(data_dir=scenes, runs_dir=tmp_path),
        small_row.but(cipher="__main__:dim", epochs=1),
    )
    record = lab.run_row("dim", row)
    assert {
        "settings",
        "seed",
        "commit",
        "versions",
        "device",
        "data",
        "seconds",
        "scores",
        "captions",
    } <= set(record)
    assert {photo["has_region"] for photo in record["photos"].values()} <= {True, False}
    assert lab.run_row("dim", row) == record
    notebook.LEVEL = 0.1
    assert (
        lab.run_row("dim", row)["own_code"]
        == {"__main__:dim": code_digest("__main__:dim")}
        != record["own_code"]
    )


@pytest.mark.parametrize(
    ("value", "one", "other"),
    [
        ("torch.full((2,), {})", 0.0, 1.0),
        ("torch.tensor({}).conj()", 1j, 2j),
        ("np.int64({})", 3, 9),
        ("np.eye({})", 2, 3),
        ("GaussianBlur({})", 3, 21),
        ("partial(torch.roll, shifts={})", 1, 2),
        ("partial(lambda x: x * {})", 1, 2),
        ("torch.{}", "sin", "cos"),
        ("re.compile({!r})", "a", "b"),
        ("type('Mine', (), dict(__module__='__main__', size=property(lambda _: {})))()", 1, 2),
    ],
)
def test_a_notebooks_digest_follows_every_value_that_its_code_uses(monkeypatch, value, one, other):
    def digest(setting):
        monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
        exec("import re, torch, numpy as np\nfrom functools import partial", vars(notebook))
        exec("from torchvision.transforms import GaussianBlur", vars(notebook))
        exec(f"VALUE = {value.format(setting)}\ndef cipher():\n    return VALUE", vars(notebook))
        assert code_digest("__main__:cipher") == code_digest("__main__:cipher")
        return code_digest("__main__:cipher")

    assert digest(one) == digest(one) != digest(other)


def test_a_modules_digest_is_of_the_code_that_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (source := tmp_path / "edited_cipher.py").write_text("LEVEL = 1")
    module = importlib.import_module("edited_cipher")
    source.write_text("LEVEL = 22")
    first = code_digest("edited_cipher:LEVEL")
    source.write_text("LEVEL = 333")
    assert (code_digest("edited_cipher:LEVEL"), module.LEVEL) == (first, 22)
    importlib.reload(module)
    assert code_digest("edited_cipher:LEVEL") != first and module.LEVEL == 333


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ("cipher", "lambda image, *_: (image * 255).byte()", "must return finite floats"),
        ("cipher", "lambda image, *_: calls.append(1) or image", "changed while it ran"),
        (
            "corpus",
            "lambda _: replace(whole, train=whole.train + whole.test)",
            "both its train split and its test",
        ),
        (
            "corpus",
            "lambda _: replace(whole, dev=[replace(whole.dev[0], path='a.png')])",
            "with a Path",
        ),
    ],
)
def test_a_mistake_in_a_users_code_is_named(
    scenes, small_row, tmp_path, monkeypatch, setting, code, message
):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    vars(notebook).update(replace=replace, whole=load_corpus(scenes), calls=[])
    exec(f"mine = {code}", vars(notebook))
    with pytest.raises(VeilcapError, match=message):
        Lab(data_dir=scenes, runs_dir=tmp_path).run_row(
            "mine", small_row.but(epochs=1, **{setting: "__main__:mine"})
        )


def test_a_users_row_cannot_take_the_name_of_ours(small_row, tmp_path):
    with pytest.raises(UsageError, match="another name"):
        Lab(runs_dir=tmp_path).run_row("proposed-seed1", small_row)


@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_the_rows_of_a_table_share_one_budget(profile):
    rows = paper1.rows(profile)
    for number in range(1, 6):
        assert len({rows[name].training for name in quoted(f"paper1-table{number}").index}) == 1


def test_an_unknown_row_is_refused_with_near_ones(tmp_path):
    with pytest.raises(UsageError, match="it has blocked"):
        Lab("cpu", rows=("bloked",)).run()
    with pytest.raises(UsageError, match="it has proposed"):
        Lab(runs_dir=tmp_path).run_one("captioning", "propsed")


def test_a_users_loss_and_defence_get_cells_that_pair_with_ours(
    scenes, small_row, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    exec(
        "def same(scores, goal, victim):\n    return goal.paper_loss(scores, victim)",
        vars(notebook),
    )
    exec("def idle(scores, goal, victim):\n    return 0 * scores.sum()", vars(notebook))
    exec(
        "def black(pixels):\n    return 0 * pixels\ndef floats(pixels):\n    return pixels / 255",
        vars(notebook),
    )
    lab, victim = (
        Lab(data_dir=scenes, runs_dir=tmp_path),
        small_row.but(regions="none", cipher="clear", epochs=6),
    )
    cell = Cell(
        "any",
        victim="small",
        trained=victim,
        targets="human",
        photos=3,
        attack=AttackSettings("paper", 5),
    )
    ours, same, idle, black = (
        lab.run_row(f"cell{n}", cell.but(**own))["photos"]
        for n, own in enumerate(
            [
                {},
                {"loss": "__main__:same"},
                {"loss": "__main__:idle"},
                {"defence": "__main__:black"},
            ]
        )
    )
    assert (
        same == ours
        and {photo["l2"] for photo in idle} == {0}
        and min(photo["l2"] for photo in ours) > 0
    )
    assert [photo["readings"]["undefended"]["result"] for photo in black] == [
        photo["result"] for photo in ours
    ]
    assert (
        len(
            {each["result"] for photo in black for each in (photo, photo["readings"]["unattacked"])}
        )
        == 1
    )
    with pytest.raises(VeilcapError, match="must return an array of uint8"):
        lab.run_row("floats", cell.but(defence="__main__:floats"))


def test_another_victim_does_not_keep_the_first_ones_weights():
    cell = Lab("cpu").row("attacks", "add-ort-dog")
    assert cell.but(steps=3).trained == cell.trained and cell.but(victim="sat").trained is None


def test_published_boxes_fit_any_size():
    regions = read_edges(PUBLISHED / "flickr8k-faces.json.gz")
    assert len(regions) == 8000
    assert all(
        0 <= a < c <= 1 and 0 <= b < d <= 1 for some in regions.values() for a, b, c, d in some
    )
    assert to_boxes([(0.25, 0.5, 0.5, 1)], 400, 100) == [Box(100, 50, 100, 50)]
    assert to_boxes([(0.5, 0.5, 0.501, 0.501)], 10, 10) == [Box(5, 5, 1, 1)]


def test_photos_in_a_folder_named_scenes_are_not_taken_for_drawn_ones(scenes, tmp_path):
    folder = shutil.copytree(scenes, tmp_path / "scenes")
    for path in folder.glob("*.png"):
        Image.fromarray(read_rgb(path)).save(path)
    assert is_drawn(load_corpus(scenes)) and not is_drawn(load_corpus(folder))


def test_a_photo_can_be_held_to_fewer_views(scenes, small_row):
    images = replace(
        features(scenes, small_row, ("clear", "black", "grey"))[0].images, views_each=2
    )
    assert [[images.view_of(photo, epoch) for epoch in range(4)] for photo in (0, 2)] == [
        [0, 1, 0, 1],
        [2, 0, 2, 0],
    ]


def test_a_misspelt_variant_is_refused():
    with pytest.raises(UsageError, match="variant is 'alone'"):
        Cell(goal="add", variant="alone")


@pytest.mark.parametrize(
    "settings", [{"size": "3"}, {"backbone": "siglip-base", "weights": "torchvision"}]
)
def test_impossible_model_settings_are_wrong_calls(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        ModelSettings(**settings)


def test_settings_for_start_from_change_the_row_itself():
    row = paper1.rows("cpu")["original"]
    assert row.but(start_from={"min_count": 2}).start_from == row.but(min_count=2)
