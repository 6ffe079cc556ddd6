import pytest

from veilcap.support.errors import VeilcapError
from veilcap.support.progress import log
from veilcap.support.text_files import heading_key, read_text, split_table

COLUMNS = {"file": "file", "imagename": "file", "caption": "caption", "split": "split"}
CLEAN = 'file,caption\ncafé.jpg,"=wet, ""cold"" dog"\nb.jpg,a cat\n'
ROWS = [{"file": "café.jpg", "caption": '=wet, "cold" dog'}, {"file": "b.jpg", "caption": "a cat"}]
SAVED = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "title": f"My photos, 2024\n\n{CLEAN}".encode(),
    "blank rows": CLEAN.replace("\n", "\n,\n\n").encode(),
    "headings": CLEAN.replace("file,caption", " Image_Name , CAPTION").encode(),
    "header twice": CLEAN.replace("b.jpg", "file,caption\nb.jpg").encode(),
    "semicolons": 'sep=;\nfile;caption\ncafé.jpg;"=wet, ""cold"" dog"\nb.jpg;a cat;\n'.encode(),
    "tabs": 'n\tcaption\tfile\n1\t=wet, "cold" dog\tcafé.jpg\n2\ta cat\tb.jpg'.encode(),
}


def read(tmp_path, content):
    """Each row below the header, as its line and its cells by name."""

    def names(cells):
        keys = dict(enumerate(map(heading_key, cells)))
        known = {place: COLUMNS[key] for place, key in keys.items() if key in COLUMNS}
        return known if "caption" in known.values() else {}

    path = tmp_path / "t.csv"
    path.write_bytes(content)
    (_, header), *body = split_table(path, read_text(path), names)
    columns = names(header).items()
    return [(line, {name: cells[at] for at, name in columns}) for line, cells in body]


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, form):
    assert [row for _, row in read(tmp_path, SAVED[form])] == ROWS


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *(
            ("cp1252", text)
            for text in ["un chien à la plage", "la città è bella", "it’s", "a €5 note", "piñata"]
        ),
        ("cp1251", "кот спит на окне"),
        ("shift_jis", "ねこがねている"),
        ("gbk", "一只小狗在草地上跑"),
        ("euc_kr", "고양이가 자고 있다"),
        ("cp1253", "η γάτα κοιμάται"),
        ("cp1250", "żółty pies biegnie łąką"),
    ],
)
@pytest.mark.parametrize(
    "others", ["", "b.jpg,two goats stand on a wall\nc.jpg,an old boat lies in the mud\n"]
)
def test_a_short_file_in_a_code_page_is_read_rightly(tmp_path, encoding, text, others):
    table = f"image,caption\na.jpg,{text}\n{others}"
    (tmp_path / "t.csv").write_bytes(table.encode(encoding))
    assert read_text(tmp_path / "t.csv") == table


def test_a_guessed_code_page_is_named_with_a_word_to_check(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(log, "warning", lambda text, *values: said.append(text % values))
    for encoding in ("utf-8", "cp1251"):
        assert (
            read(tmp_path, "file,caption\na.jpg,кот спит на окне".encode(encoding))[0][1][
                "caption"
            ][:3]
            == "кот"
        )
    assert len(said) == 1 and "1251, which gives 'кот'" in said[0]


def test_line_numbers_are_an_editors(tmp_path):
    rows = read(tmp_path, b'title\nfile,caption,split\na,"two\nlines",dev\n\nb,c\n')
    assert [(line, row["split"]) for line, row in rows] == [(3, "dev"), (6, "")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,caption\na,wet, cold\n", "line 2: more cells"),
        (b'file,caption\na,"wet\nb,cold\n', "line 2: a quotation mark"),
        (b'file,caption\na,"wet\nb,"cold"\n', "line 2: a quotation mark"),
        (b"file,caption,caption\na,b,c\n", "two columns"),
        (b"PK\x03\x04\x14\0\0\0\x81", "not a text file"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(VeilcapError, match=rf"t\.csv.*{message}"):
        read(tmp_path, content)


def test_a_table_without_a_header_has_no_rows():
    assert split_table("t.csv", "a,b\n", lambda cells: ()) == []
