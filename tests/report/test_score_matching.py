"""`score` sets each result against its own photo, where ids and file names are both numbers."""

import json

import pytest

import veilcap
from veilcap.support.errors import VeilcapError

pytestmark = pytest.mark.filterwarnings("ignore:Java is not installed")

CAPTIONS = {"1.jpg": "red horse", "2.jpg": "blue truck", "3.jpg": "green tent"}


@pytest.fixture
def score(tmp_path, monkeypatch):
    """ROUGE-L, which is 100 only if every result met its own references."""
    monkeypatch.setenv("PATH", str(tmp_path))  # without Java, which takes seconds to start

    def scored(results, references):
        paths = [tmp_path / "results.json", tmp_path / "references.json"]
        for path, content in zip(paths, [results, references], strict=True):
            path.write_text(json.dumps(content))
        return veilcap.score(*paths)["ROUGE_L"]

    return scored


def numbered(numbers):
    pairs = zip(numbers, CAPTIONS.values(), strict=True)
    return [{"image_id": number, "caption": text} for number, text in pairs]


def named(key, numbers):
    pairs = zip(numbers, CAPTIONS.items(), strict=True)
    return [{"image": name, key: number, "caption": text} for number, (name, text) in pairs]


@pytest.mark.parametrize("key", ["cocoid", "imgid", "image_id", "Image ID"])
def test_an_id_is_not_taken_for_another_photos_file_name(score, key):
    assert score(numbered([3, 2, 1]), named(key, [3, 2, 1])) == 100
    assert score(named(key, [3, 2, 1]), numbered([3, 2, 1])) == 100


def test_numbers_that_are_not_all_ids_may_all_be_file_names(score):
    assert score(numbered([1, 2, 3]), named("imgid", [0, 1, 2])) == 100


def test_ids_and_file_names_are_never_mixed(score):
    with pytest.raises(VeilcapError, match=r"no reference for 1 of the 3 photos .* such as 3"):
        score(numbered([7, 8, 3]), named("imgid", [7, 8, 9]))


def test_names_win_where_both_sides_have_them(score):
    assert score(named("imgid", [1, 2, 3]), named("imgid", [3, 2, 1])) == 100
