import json
import logging

import pytest
from PIL import Image

from veilcap.data.caption_files import read_captions
from veilcap.data.readers import load_corpus
from veilcap.data.scenes import draw_scenes, face_boxes
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning

pytestmark = pytest.mark.filterwarnings("error")
FLICKR = [f"{1000 + n}_{n:010x}.jpg" for n in range(8)]


def make(folder, files, photos=()):
    for name, content in {**dict.fromkeys(photos, ""), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content), encoding="utf-8"
        )
    return folder


def names(corpus):
    return [[example.name for example in split] for split in corpus.splits.values()]


def captions(corpus):
    return {example.name: example.captions for split in corpus.splits.values() for example in split}


@pytest.fixture
def official(tmp_path):
    tokens = "".join(
        f'{name}#{n}\t"Dog" {n} .\n' for name in [*FLICKR, "9_00000000ff.jpg.1"] for n in range(2)
    )
    lists = {"train": FLICKR[5::-1], "dev": FLICKR[6:7], "test": FLICKR[7:]}
    files = {
        f"Flickr8k_text/Flickr_8k.{split}Images.txt": "\n".join(photos)
        for split, photos in lists.items()
    }
    photos = [f"{folder}/{name}" for name in FLICKR for folder in ("Flicker8k_Dataset", "__MACOSX")]
    return make(tmp_path / "flickr8k", files | {"Flickr8k_text/Flickr8k.token.txt": tokens}, photos)


def test_official_flickr8k_loads_with_one_line_on_what_was_skipped(official, caplog):
    with caplog.at_level(logging.INFO, "veilcap"):
        corpus = load_corpus(official)
    assert (corpus.name, names(corpus)) == ("flickr8k", [FLICKR[:6], FLICKR[6:7], FLICKR[7:]])
    assert corpus.dev[0].captions == ('"Dog" 0 .', '"Dog" 1 .')
    assert len(caplog.messages) == 1 and "9_00000000ff.jpg.1" in caplog.text


def test_a_corpus_is_found_by_name_from_its_parent(official):
    assert load_corpus(official.parent, "flickr8k") == load_corpus(official, "flickr8k")
    with pytest.raises(VeilcapError, match="not 'coco'"):
        load_corpus(official, "coco")


def test_a_missing_photo_is_a_warning_and_a_missing_list_an_error(official):
    (official / "Flicker8k_Dataset" / FLICKR[0]).unlink()
    with pytest.warns(VeilcapWarning, match=f"1 without a photo, such as {FLICKR[0]}"):
        assert len(load_corpus(official).train) == 5
    (official / "Flickr8k_text/Flickr_8k.devImages.txt").unlink()
    with pytest.raises(VeilcapError, match=r"devImages\.txt: is missing"):
        load_corpus(official)


def test_kaggle_flickr8k_says_that_its_split_is_not_the_published_one(tmp_path, caplog):
    table = "image,caption\n" + "".join(f'{name},"A dog , wet"\n' for name in FLICKR)
    with caplog.at_level(logging.INFO, "veilcap"):
        corpus = load_corpus(
            make(tmp_path, {"captions.txt": table}, [f"Images/{name}" for name in FLICKR])
        )
    assert (corpus.name, list(map(len, names(corpus)))) == ("flickr8k", [6, 1, 1])
    assert "not a published split" in caplog.text


def test_both_flickr30k_formats_give_one_corpus(tmp_path):
    rows = {"11111.jpg": '" Stop " , it says', "22222.jpg": "A cat", "33333.jpg": "A dog | wet"}
    bars = "image_name| comment_number| comment\n" + "".join(
        f"{n}| 0| {text}\n" for n, text in rows.items()
    )
    tokens = "A title\n" + "".join(f"{name}#0\t{text}\n" for name, text in rows.items())
    for file, text in {
        "results.csv": bars.replace("0| A cat", "0   A cat"),
        "results_20130124.token": tokens,
    }.items():
        corpus = load_corpus(
            make(tmp_path / file, {file: text}, [f"images/{name}" for name in rows])
        )
        assert (corpus.name, captions(corpus)) == (
            "flickr30k",
            {name: (text,) for name, text in rows.items()},
        )


def test_coco_divides_val_unless_karpathy_is_there(tmp_path):
    def notes(ids):
        return {
            "images": [{"id": n, "file_name": f"{n}.jpg"} for n in ids],
            "annotations": [{"image_id": float(n), "caption": f"photo\n{n} "} for n in ids],
        }

    files = {
        "annotations/captions_train2017.json": notes([1, 2]),
        "annotations/captions_val2017.json": notes([3, 4]),
    }
    corpus = load_corpus(
        make(
            tmp_path,
            files,
            ["train2017/1.jpg", "train2017/2.jpg", "val2017/3.jpg", "val2017/4.jpg"],
        )
    )
    assert (corpus.name, list(map(len, names(corpus))), corpus.train[0].captions) == (
        "coco",
        [2, 1, 1],
        ("photo 1",),
    )

    splits = enumerate(["test", "val", "restval", "train"], 1)
    images = [
        {"filename": f"{n}.jpg", "split": split, "sentences": [{"raw": "A cat."}]}
        for n, split in splits
    ]
    make(
        tmp_path, {"dataset_coco.json": {"images": images}, "dataset_flickr8k.json": {"images": []}}
    )
    assert names(load_corpus(tmp_path, "coco")) == [["3.jpg", "4.jpg"], ["2.jpg"], ["1.jpg"]]
    assert load_corpus(tmp_path / "dataset_coco.json") == load_corpus(tmp_path, "coco")
    with pytest.raises(VeilcapError, match="several files"):
        load_corpus(tmp_path)


def test_own_folder_is_the_same_from_csv_and_json_lines_in_any_order(tmp_path):
    photos = [f"my pics/é {n}.PNG" for n in range(16)]
    table = "File;Caption\n" + "".join(f"{name};@\xa0home\n" for name in photos)
    lines = "\n".join(
        json.dumps({"image": name, "captions": ["@ home"]}) for name in reversed(photos)
    )
    a = load_corpus(make(tmp_path / "a", {"notes.csv": table}, photos))
    b = load_corpus(
        make(tmp_path / "b", {"captions.jsonl": lines}, [name.lower() for name in photos])
    )
    assert (a.name, list(map(len, names(a))), a.fingerprint) == ("a", [12, 2, 2], b.fingerprint)


def test_empty_captions_and_empty_splits_are_reported(tmp_path):
    with pytest.warns(VeilcapWarning) as said:
        table = "image,caption\na.jpg,cat\na.jpg,\na.jpg,?!\nb.jpg,...\n"
        corpus = load_corpus(make(tmp_path, {"captions.csv": table}, ["a.jpg", "b.jpg"]))
    assert captions(corpus) == {"a.jpg": ("cat",)} and "1 without a caption, such as b.jpg" in str(
        said[0].message
    )
    assert "2 with an empty caption" in str(said[0].message) and "no photos for dev or test" in str(
        said[1].message
    )


def test_spellings_of_one_files_name_are_one_photo(tmp_path):
    table = "image,caption\na.jpg,one\nA.JPG,two\n.\\x\\a.jpg,three\nb,four\nc.jpg,five\n"
    corpus = load_corpus(
        make(tmp_path, {"captions.csv": table}, ["x/a.jpg", "x/b.jpg", "x/b.txt", "x/c.jpg"])
    )
    found = {
        each.path.name: sorted(each.captions) for split in corpus.splits.values() for each in split
    }
    assert found == {"a.jpg": ["one", "three", "two"], "b.jpg": ["four"], "c.jpg": ["five"]}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no captions found"),
        ({"captions.csv": ""}, "is empty"),
        ({"a.csv": "", "b.csv": ""}, "several files"),
        ({"captions.csv": "image,caption\nz.jpg,cat"}, "without a photo, such as z.jpg"),
        ({"captions.csv": "image,caption\n,cat"}, "line 2: names no photo"),
        ({"captions.csv": "image,caption,split\nx/a.jpg,cat,tset"}, "'tset'; use train"),
        (
            {"captions.csv": "image,caption,split\nx/a.jpg,cat,dev\nx/a.jpg,cat,test"},
            "in two splits",
        ),
        (
            {"captions.csv": "image,caption,split\nx/a.jpg,cat,dev\nx/A.jpg,cat,test"},
            "in two splits",
        ),
        ({"captions.csv": "image,caption\na.jpg,cat"}, "write its folder too"),
        (
            {"captions.jsonl": '{"image": "a.jpg", "caption": "cat"}\n{"image"'},
            "line 2: not valid JSON",
        ),
        (
            {"captions.jsonl": '\n{"image": "a.jpg", "caption": null}'},
            "line 2: the caption of a.jpg",
        ),
    ],
)
def test_a_bad_corpus_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(VeilcapError, match=message):
        load_corpus(make(tmp_path, files, ["x/a.jpg", "y/a.jpg"]))


def test_scenes_are_a_repeatable_corpus_whose_captions_and_boxes_are_true(tmp_path):
    corpus = draw_scenes(tmp_path / "a", 30, seed=1)
    assert corpus == load_corpus(tmp_path / "a") and list(map(len, names(corpus))) == [24, 3, 3]
    assert corpus.fingerprint == draw_scenes(tmp_path / "b", 30, seed=1).fingerprint
    assert corpus.fingerprint != draw_scenes(tmp_path / "b", 30, seed=2).fingerprint
    assert {len(face_boxes(example)) for example in corpus.train} == {0, 1}
    for example in corpus.train:
        assert len(set(example.captions)) == 5
        assert all(
            ("child" in caption) == bool(face_boxes(example)) for caption in example.captions
        )
        with Image.open(example.path) as picture:
            assert (sum(picture.getpixel((0, 0))) < 200) == ("night" in " ".join(example.captions))
            assert all(box.clipped(*picture.size) == box for box in face_boxes(example))


def test_scenes_are_reused_and_repaired_but_never_replace_a_corpus(tmp_path):
    path = draw_scenes(tmp_path / "a", 5, 0).train[0].path
    written = path.stat().st_mtime_ns
    assert draw_scenes(tmp_path / "a", 5, 0).train[0].path.stat().st_mtime_ns == written
    path.unlink()
    assert draw_scenes(tmp_path / "a", 5, 0).train[0].path == path
    with pytest.raises(UsageError, match="another corpus"):
        draw_scenes(make(tmp_path / "mine", {"captions.csv": "image,caption"}), 5, 0)


def test_real_corpora(shared_data):
    flickr = load_corpus(shared_data, "flickr8k")
    assert list(map(len, names(flickr))) == [6000, 1000, 1000]
    assert flickr.fingerprint == "4da02328d38a4922"  # the published records carry it
    assert list(map(len, names(load_corpus(shared_data, "coco")))) == [20, 10, 10]
    for file in (shared_data / "caption_formats").iterdir():
        assert all(row.photo.endswith(".jpg") and row.text for row in read_captions(file))


def test_a_further_column_in_a_token_file_does_not_join_the_caption(tmp_path):
    path = tmp_path / "Flickr8k.token.txt"
    path.write_text("a.jpg#0\tA dog .\t\nb.jpg#0\tA cat .\tchecked\n")
    with pytest.raises(VeilcapError, match="line 2: has a further column"):
        read_captions(path)


def jsonl(photos):
    return "\n".join(json.dumps({"file_name": photo, "text": "a cat"}) for photo in photos)


def folders_by_split(corpus):
    return [{example.path.parent.name for example in split} for split in corpus.splits.values()]


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "val", "test"),
        ("images/Training", "images/Validation", "images/Testing"),
        ("train_images", "dev-set", "test2017"),
        ("train/dogs", "valid/cats", "test/birds"),
    ],
)
@pytest.mark.parametrize("with_folder", [True, False])
def test_folders_named_as_splits_are_the_splits(tmp_path, folders, with_folder):
    photos = [f"{folder}/{place}{n}.jpg" for place, folder in enumerate(folders) for n in range(9)]
    written = photos if with_folder else [photo.split("/")[-1] for photo in photos]
    corpus = load_corpus(make(tmp_path, {"metadata.jsonl": jsonl(written)}, photos))
    assert folders_by_split(corpus) == [{folder.split("/")[-1]} for folder in folders]


def test_a_split_without_a_folder_is_taken_from_train(tmp_path):
    photos = [f"train/{n}.jpg" for n in range(12)] + [f"test/{n}.jpg" for n in range(4)]
    corpus = load_corpus(make(tmp_path, {"metadata.jsonl": jsonl(photos)}, photos))
    assert folders_by_split(corpus) == [{"train"}, {"train"}, {"test"}]
    assert len(corpus.test) == 4


@pytest.mark.parametrize("folders", [("train", "bus"), ("val2017",), ("latest", "test drive")])
def test_folders_that_divide_nothing_are_no_splits(tmp_path, folders):
    photos = [f"{folders[n % len(folders)]}/{n}.jpg" for n in range(16)]
    root = tmp_path / "test"  # the corpus's own folder says nothing either
    corpus = load_corpus(make(root, {"metadata.jsonl": jsonl(photos)}, photos))
    assert list(map(len, names(corpus))) == [12, 2, 2]


def test_a_split_column_wins_over_the_folders(tmp_path):
    table = "image,caption,split\na.jpg,cat,train\nb.jpg,cat,dev\nc.jpg,cat,test"
    photos = ["test/a.jpg", "train/b.jpg", "train/c.jpg"]
    corpus = load_corpus(make(tmp_path, {"captions.csv": table}, photos))
    assert names(corpus) == [["a.jpg"], ["b.jpg"], ["c.jpg"]]


def test_each_split_may_have_a_caption_file_in_its_folder(tmp_path):
    folders = ("train", "validation", "test")
    files = {f"{folder}/metadata.jsonl": jsonl(["1.jpg"]) for folder in folders}
    corpus = load_corpus(make(tmp_path, files, [f"{folder}/1.jpg" for folder in folders]))
    assert names(corpus) == [[f"{folder}/1.jpg"] for folder in folders]


def test_each_split_may_have_a_caption_file_of_its_name(tmp_path):
    files = {
        "train.jsonl": jsonl(["a.jpg"]),
        "captions_val.jsonl": jsonl(["b.jpg"]),
        "Test.csv": "image,caption\nc.jpg,a cat",
    }
    corpus = load_corpus(make(tmp_path, files, ["x/a.jpg", "x/b.jpg", "x/c.jpg"]))
    assert names(corpus) == [["a.jpg"], ["b.jpg"], ["c.jpg"]]


@pytest.mark.parametrize("form", ["x/{}.txt", "x/{}.jpg.txt", "x/{}.caption", "texts/{}.TXT"])
def test_a_text_file_for_each_photo_gives_the_corpus_of_a_table(tmp_path, form):
    photos = [f"x/{n}.jpg" for n in range(8)]
    texts = {form.format(n): f"\ufeffcat {n}, wet\r\n\r\n<start> a café <end>\n" for n in range(8)}
    metadata = {f"x/{n}.json": {"width": 3} for n in range(8)}
    table = "image;caption\n" + "".join(
        f"x/{n}.jpg;cat {n}, wet\nx/{n}.jpg;a café\n" for n in range(8)
    )
    from_texts = load_corpus(make(tmp_path / "a", texts | metadata, photos))
    from_table = load_corpus(make(tmp_path / "b", {"captions.csv": table}, photos))
    assert from_texts.fingerprint == from_table.fingerprint


def test_text_files_keep_to_their_split_and_a_photo_without_one_is_reported(tmp_path):
    splits = ("train", "val", "test")
    texts = {f"captions/{split}/1.txt": f"in {split}" for split in splits}
    texts["images/train/2.txt"] = ""
    photos = [f"images/{split}/1.jpg" for split in splits]
    photos += ["images/train/2.jpg", "images/train/3.jpg"]
    with pytest.warns(VeilcapWarning, match="2 without a caption, such as images/train/3"):
        corpus = load_corpus(make(tmp_path, texts, photos))
    found = [[example.captions for example in split] for split in corpus.splits.values()]
    assert found == [[(f"in {split}",)] for split in splits]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": "0 0.5 0.5 0.2 0.2"}, "no captions found"),
        ({"a.txt": "a cat", "a.caption": "a dog"}, r"could be in .*a\.caption or .*a\.txt"),
    ],
)
def test_text_files_of_boxes_or_in_doubt_are_refused(tmp_path, files, message):
    with pytest.raises(VeilcapError, match=message):
        load_corpus(make(tmp_path, files, ["a.jpg"]))
