"""Captions as people and other captioning code save them."""

import json

import pytest

from veilcap.data.caption_files import read_captions
from veilcap.data.vocabulary import words
from veilcap.support.errors import VeilcapError, VeilcapWarning

pytestmark = pytest.mark.filterwarnings("error")
BOTH = ["a wet dog", "a dog runs"]
SAVED = {
    "numbered": "image,caption,caption2\na.jpg,a wet dog,a dog runs",
    "numbered from 0, one blank": (
        "image,caption_0,caption_1,Caption #2\na.jpg,a wet dog,,a dog runs"
    ),
    "numbered in a language": "image,caption_en_1,caption_en_2\na.jpg,a wet dog,a dog runs",
    "beside a comment": "image,comment,caption\na.jpg,seen,a wet dog\na.jpg,seen,a dog runs",
    "beside its number": (
        "image_name|caption_number|caption_text\na.jpg|0|a wet dog\na.jpg|1|a dog runs"
    ),
    "spaced": "image, caption, notes\na.jpg, a wet dog, seen\na.jpg, a dog runs, seen",
    "pandas' list": """,image,captions\n0,a.jpg,"['a wet dog', 'a dog runs']\"""",
    "NumPy's list": "image,captions\na.jpg,['a wet dog' 'a dog runs']",
    "a JSON cell": 'raw,sentids,filename\n"[""a wet dog"", ""a dog runs""]","[0, 1]",a.jpg',
    "Flickr's names in a table": "image,caption\na.jpg#0,a wet dog\na.jpg#1,a dog runs",
    "no header": "a.jpg\ta wet dog\na.jpg\ta dog runs",
    "a title": "My photos\t\nMay\t\na.jpg#0\ta wet dog\na.jpg#1\ta dog runs",
    "Keras's marks": "a.jpg#0 startseq a wet dog endseq\na.jpg#1 startseq a dog runs endseq",
    "other marks": {"a.jpg": ["<start> a wet dog <end> <pad> <pad>", "[CLS] a dog runs [SEP]"]},
    "tokens": {"a.jpg": [["<sos>", "a", "wet", "dog", "<eos>"], ["a", "dog", "runs"]]},
    "one list of tokens": [{"image": "a.jpg", "caption": text.split()} for text in BOTH],
    "marks before a stop": {"a.jpg": ["<startseq> a wet dog <end> .", "a dog runs<|im_end|>"]},
    "beside a confidence": (
        "image,caption_conf,caption_date,text\na.jpg,0.9,2020,a wet dog\na.jpg,0.8,2021,a dog runs"
    ),
    "neuraltalk2": [{"file_path": "a.jpg", "id": 7, "captions": BOTH}],
    "Karpathy's tokens": {
        "images": [{"filename": "a.jpg", "sentences": [{"tokens": text.split()} for text in BOTH]}]
    },
    "pycocoevalcap": {"a.jpg": [{"image_id": 1, "caption": text} for text in BOTH]},
    "numbered keys": {
        "image": "a.jpg",
        "caption_1": BOTH[0],
        "caption_2": BOTH[1],
        "caption_3": None,
    },
}


def read(tmp_path, content, kind="caption"):
    (tmp_path / "captions.txt").write_text(
        content if isinstance(content, str) else json.dumps(content), "utf-8"
    )
    return [(row.photo, row.text) for row in read_captions(tmp_path / "captions.txt", kind)]


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_captions(tmp_path, form):
    assert read(tmp_path, SAVED[form]) == [("a.jpg", text) for text in BOTH]


@pytest.mark.parametrize(
    "content", ["image,caption\n{},a kite", "image\tcaption\n{}\ta kite", "{}#0\ta kite"]
)
@pytest.mark.parametrize("name", ["kite#2 copy.jpg", "#1.jpg", "my kite.jpg"])
def test_a_name_does_not_decide_the_format(tmp_path, content, name):
    assert read(tmp_path, content.format(name)) == [(name, "a kite")]


def test_results_are_the_predictions_and_references_are_not(tmp_path):
    table = "image,caption,prediction\na.jpg,a wet dog,a dog runs"
    assert read(tmp_path, table) + read(tmp_path, table, "result") == [
        ("a.jpg", text) for text in BOTH
    ]


@pytest.mark.parametrize("row", ["a.jpg,a wet dog, running", "a.jpg,a wet dog,running,"])
def test_a_caption_cut_at_its_comma_is_pointed_out(tmp_path, row):
    with pytest.warns(VeilcapWarning, match="line 3: 'a wet dog' may run on"):
        read(tmp_path, f'image,caption,notes\nb.jpg,"a cat, asleep",seen\n{row}')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,comment,caption_en\na.jpg,seen,a dog", "'comment' or 'caption_en'"),
        (
            "image,comment,caption_translated_en\na.jpg,seen,a dog",
            "'comment' or 'caption_translated_en'",
        ),
        ("image,ref1,ref2,comments\na.jpg,a dog,a cat,seen", "'ref2' or 'comments'"),
        (
            [{"image": "a.jpg", "comment": "seen", "description": "a dog"}],
            "'comment' or 'description'",
        ),
        ("image,caption_en,caption_de\na.jpg,a dog,ein Hund", "'caption_en' or 'caption_de'"),
        ('{"a.jpg": "a dog", "b.jpg": "a cat", "a.jpg": "a pup"}', r"'a\.jpg' stands twice"),
        (
            {"images": [{"id": 1, "file_name": name} for name in "ab"], "annotations": []},
            "both have the id 1",
        ),
        ({"a.jpg": [4, 17, 2]}, "is not text"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(VeilcapError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    "text", ["बिल्ली पानी पीती है", "แมว กิน น้ำ", "قِطَّة نائمة", "می\u200cخوابد گربه", "t-shirt 's"]
)
def test_marks_stay_in_their_words(text):
    assert words(f"{text}!") == text.split()


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ({"a.jpg": ["Two", "dogs", "play"]}, "Two dogs play"),
        ('{"image": "a.jpg", "caption": "a dog", "caption": "a dog"}', "a dog"),
        ("""image\tcaptions\na.jpg\t['it says "go" "now"']""", 'it says "go" "now"'),
    ],
)
def test_one_caption_stays_one_caption(tmp_path, content, text):
    assert read(tmp_path, content) == [("a.jpg", text)]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "table",
    [
        'image,caption\nz.jpg,a dog\na.jpg,"a kite\nb.png,a goat\nc.jpg,a plank of 12"',
        'image,caption,split\nz.jpg,a dog,dev\na.jpg,"a kite,dev\n\nb.jpg,a plank of 12",test',
        'caption,image\na dog,z.jpg\n"a kite,a.jpg\na goat,b.jpg\na plank of 12",c.jpg',
        'image_id,caption\n1,a dog\n2,"a kite\n3,a goat\n10,a plank of 12"',
        'image,caption,notes\nz.jpg,a dog,\na.jpg,a kite,"\nb.jpg,a goat,\nc.jpg,a plank,"',
    ],
)
def test_two_stray_quotation_marks_do_not_join_rows(tmp_path, table, separator):
    with pytest.raises(VeilcapError, match=r"line 3: a quotation mark .* up to line 5"):
        read(tmp_path, table.replace(",", separator))


@pytest.mark.parametrize("second_line", ["wet, and running", "2 years old, wet", "like b.jpg"])
def test_a_quoted_caption_may_have_several_lines(tmp_path, second_line):
    table = f'image,caption\na.jpg,"a dog,\n{second_line}"'
    assert read(tmp_path, table) == [("a.jpg", f"a dog, {second_line}")]
