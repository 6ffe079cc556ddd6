import importlib
import json
import shutil
import sys
import types
from dataclasses import asdict, replace

import pytest
import torch
from filelock import FileLock
from PIL import Image

from veilcap.data.readers import load_corpus
from veilcap.data.regions import PUBLISHED, corpus_regions, read_edges, to_boxes
from veilcap.data.scenes import is_drawn
from veilcap.data.vocabulary import Vocabulary
from veilcap.errors import UsageError, VeilcapError
from veilcap.files import write_bytes
from veilcap.models.checkpoints import SHIPPED, build_captioner, read_config, shipped_names
from veilcap.models.settings import ModelSettings
from veilcap.photos import read_rgb
from veilcap.plugins import code_digest
from veilcap.regions.boxes import Box
from veilcap.studies import lab as lab_module
from veilcap.studies import paper1
from veilcap.studies.attacking import Cell
from veilcap.studies.captioning import matches
from veilcap.studies.lab import PROFILES, STUDIES, Lab, Study
from veilcap.studies.records import publish, published, published_dir, read_record
from veilcap.studies.rows import changed
from veilcap.training.inputs import Features, Images


def features(scenes, row, views):
    corpus = load_corpus(scenes)
    images = Images(corpus.train, corpus_regions(corpus, "faces"), views, 32, 0, torch.device("cpu"))
    model, computed = build_captioner(row.but(trained="none").model, Vocabulary([])).eval(), []
    model.encoder.backbone(0).register_forward_hook(lambda _, inputs, output: computed.append(len(output)))
    return Features(images, model), sum(computed)


def test_a_photo_without_regions_is_computed_once_for_all_ciphers(scenes, small_row, tmp_path, monkeypatch):
    monkeypatch.setenv("VEILCAP_CACHE", str(tmp_path))
    cached, computed = features(scenes, small_row, ["drpe"])
    with_faces = sum(bool(cached.images.regions[example.name]) for example in cached.examples)
    assert 0 < with_faces < 32
    assert computed == 32 + with_faces
    assert features(scenes, small_row, ["aes-cbc"])[1] == with_faces
    assert features(scenes, small_row, ["drpe"])[1] == 0
    plan = [[5, 0, 9, 1]]
    assert torch.allclose(next(cached.batches(plan)), cached.encoder(next(cached.images.batches(plan))), atol=5e-3)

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


@pytest.fixture
def counted(monkeypatch, small_row):
    """A study of two rows that only notes what it is asked to measure."""
    calls = []

    def measure(row, bench, name):
        calls.append(name)
        return {"scores": {"METEOR": None}, "seconds": 0}

    table = {"first": small_row, "first-seed1": small_row}
    monkeypatch.setattr(lab_module, "STUDIES", {"captioning": Study(lambda _: table, measure, 1)})
    return calls, table


def test_a_row_runs_again_only_if_something_changed(scenes, tmp_path, counted):
    calls, table = counted

    def ran(**options):
        calls.clear()
        Lab(data_dir=scenes, runs_dir=tmp_path, **options).run("captioning")
        return calls

    assert Lab(data_dir=scenes, runs_dir=tmp_path).pending() == ["captioning/first", "captioning/first-seed1"]
    assert ran(rows=("first",)) == ["first"]
    assert ran() == ["first-seed1"]
    assert ran() == Lab(data_dir=scenes, runs_dir=tmp_path).pending() == []
    assert ran(seed=1) == ["first-seed2"]
    assert ran(rerun=True) == ["first", "first-seed1"]
    table["first"] = table["first"].but(epochs=9)
    assert ran() == ["first"]
    study = lab_module.STUDIES["captioning"]
    lab_module.STUDIES["captioning"] = Study(study.rows, study.measure, 2)
    assert ran() == ["first", "first-seed1"]


def test_a_row_that_another_process_holds_is_left_for_last(scenes, tmp_path, counted, monkeypatch):
    folder = tmp_path / "demo" / "records" / "captioning"
    folder.mkdir(parents=True)
    (other := FileLock(folder / ".first.lock")).acquire()
    monkeypatch.setattr("time.sleep", lambda _: other.release())
    Lab(data_dir=scenes, runs_dir=tmp_path).run("captioning")
    assert counted[0] == ["first-seed1", "first"]
    with pytest.raises(VeilcapError, match="has no METEOR"):
        publish(folder / "first.json", tmp_path / "published")


def test_a_users_cipher_gets_a_record_that_follows_its_code(scenes, small_row, tmp_path, monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec("LEVEL = 0.5\ndef dim(image, boxes, key, nonce):\n    return image * LEVEL", vars(notebook))
    lab, row = Lab(data_dir=scenes, runs_dir=tmp_path), small_row.but(cipher="__main__:dim", epochs=1)
    record = lab.run_row("dim", row)
    assert {"settings", "seed", "commit", "versions", "device", "data", "seconds", "scores", "captions"} <= set(record)
    assert {photo["has_region"] for photo in record["photos"].values()} <= {True, False}
    assert lab.run_row("dim", row) == record
    notebook.LEVEL = 0.1
    assert lab.run_row("dim", row)["own_code"] == {"__main__:dim": code_digest("__main__:dim")} != record["own_code"]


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
        ("corpus", "lambda _: replace(whole, train=whole.train + whole.test)", "both its train split and its test"),
        ("corpus", "lambda _: replace(whole, dev=[replace(whole.dev[0], path='a.png')])", "with a Path"),
    ],
)
def test_a_mistake_in_a_users_code_is_named(scenes, small_row, tmp_path, monkeypatch, setting, code, message):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    vars(notebook).update(replace=replace, whole=load_corpus(scenes), calls=[])
    exec(f"mine = {code}", vars(notebook))
    with pytest.raises(VeilcapError, match=message):
        Lab(data_dir=scenes, runs_dir=tmp_path).run_row("mine", small_row.but(epochs=1, **{setting: "__main__:mine"}))


def test_a_users_row_cannot_take_the_name_of_ours(small_row, tmp_path):
    with pytest.raises(UsageError, match="another name"):
        Lab(runs_dir=tmp_path).run_row("proposed-seed1", small_row)


def test_a_published_record_that_stands_for_a_run_is_left_in_the_runs_folder(scenes, tmp_path, counted, monkeypatch):
    Lab(data_dir=scenes, runs_dir=tmp_path / "ours").run_one("captioning", "first")
    ours = shutil.copytree(tmp_path / "ours/demo/records", tmp_path / "published/demo") / "captioning/first.json"
    monkeypatch.setattr(lab_module, "published_dir", lambda: tmp_path / "published")
    Lab(data_dir=scenes, runs_dir=tmp_path / "yours").run_one("captioning", "first")
    assert counted[0] == ["first"]
    assert (tmp_path / "yours/demo/records/captioning/first.json").read_bytes() == ours.read_bytes()


@pytest.mark.parametrize("profile", PROFILES)
def test_every_rows_settings_survive_json(profile):
    for study in STUDIES.values():
        for row in study.rows(profile).values():
            assert changed(type(row)(), json.loads(json.dumps(asdict(row)))) == row


@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_the_rows_of_a_table_share_one_budget(profile):
    rows = paper1.rows(profile)
    for table, names in paper1.TABLES.items():
        assert table == "shipped" or len({rows[name].training for name in names}) == 1


def test_an_unknown_row_is_refused_with_near_ones():
    with pytest.raises(UsageError, match="blocked"):
        Lab("cpu", rows=("bloked",))


def test_published_records_are_of_todays_rows():
    paths = sorted(path for name in STUDIES for path in (published_dir() / "cpu" / name).glob("*.json"))
    assert paths
    for path in paths:
        record, study = read_record(path), STUDIES[path.parent.name]
        row = study.rows("cpu")[path.stem]
        assert matches(record, {"revision": study.revision + row.fixes}, row), path
        assert not record["commit"].endswith("dirty")


def test_each_shipped_captioner_has_its_record():
    records = published("captioning") | published("victims")
    assert {"default", "dual-stream"} <= set(shipped_names())
    for name in shipped_names():
        origin = read_config(SHIPPED / name)["origin"]
        assert origin == {field: records[name][field] for field in origin}


def test_published_boxes_fit_any_size():
    regions = read_edges(PUBLISHED / "flickr8k-faces.json")
    assert len(regions) == 8000
    assert all(0 <= a < c <= 1 and 0 <= b < d <= 1 for some in regions.values() for a, b, c, d in some)
    assert to_boxes([(0.25, 0.5, 0.5, 1)], 400, 100) == [Box(100, 50, 100, 50)]
    assert to_boxes([(0.5, 0.5, 0.501, 0.501)], 10, 10) == [Box(5, 5, 1, 1)]


def test_photos_in_a_folder_named_scenes_are_not_taken_for_drawn_ones(scenes, tmp_path):
    folder = shutil.copytree(scenes, tmp_path / "scenes")
    for path in folder.glob("*.png"):
        Image.fromarray(read_rgb(path)).save(path)
    assert is_drawn(load_corpus(scenes)) and not is_drawn(load_corpus(folder))


def test_a_photo_can_be_held_to_fewer_views(scenes, small_row):
    images = replace(features(scenes, small_row, ("clear", "black", "grey"))[0].images, views_each=2)
    assert [[images.view_of(photo, epoch) for epoch in range(4)] for photo in (0, 2)] == [[0, 1, 0, 1], [2, 0, 2, 0]]


def test_without_glove_another_corpus_has_no_record_of_a_glove_row(scenes, tmp_path, monkeypatch):
    monkeypatch.delenv("VEILCAP_GLOVE", raising=False)
    lab = Lab("cpu", runs_dir=tmp_path, rows=("glove-frozen",))
    assert lab.pending() == []  # with no corpus at all, the published record stands
    monkeypatch.setattr(lab.sources, "corpus", lambda _: load_corpus(scenes))
    assert lab.pending() == ["captioning/glove-frozen"]
    with pytest.raises(UsageError, match="needs GloVe"):
        lab.run("captioning")


def test_a_misspelt_study_row_or_variant_is_refused(tmp_path):
    lab = Lab(runs_dir=tmp_path)
    assert lab.run("captioning", ["tune-all"]) == {}  # a row of other profiles
    with pytest.raises(UsageError, match="propsed"):
        lab.run("captioning", ["propsed"])
    with pytest.raises(UsageError, match="no study 'captions'"):
        lab.run("captions")
    with pytest.raises(UsageError, match="variant is 'alone'"):
        Cell(goal="add", variant="alone")


@pytest.mark.parametrize("settings", [{"size": "3"}, {"backbone": "siglip-base", "weights": "torchvision"}])
def test_impossible_model_settings_are_wrong_calls(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        ModelSettings(**settings)


def test_settings_for_start_from_change_the_row_itself():
    row = paper1.rows("cpu")["original"]
    assert row.but(start_from={"min_count": 2}).start_from == row.but(min_count=2)
