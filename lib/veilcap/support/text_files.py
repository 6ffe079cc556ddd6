"""Text files and tables as people, Windows and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from veilcap.support.errors import VeilcapError
from veilcap.support.progress import log

Rows = list[tuple[int, list[str]]]  # each with the number of its first line
DELIMITERS = ",;\t|"
ROWS_ABOVE_HEADER = 30
UNICODE = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be"
CODE_PAGES = "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5 euc-jp koi8-r cp866"
# The detector weighs this with the file, so that a lone "à" in a short one is not taken for Cyrillic.
_PRIOR = b"\nthe dog is running on the grass with the other dogs in the park"


def read_text(path: str | Path) -> str:
    """The text of a file in Unicode or in one of the code pages, without a byte-order mark and with plain newlines."""
    import chardet  # here, since most calls of `protect` read no text

    try:
        content = Path(path).read_bytes()
        sample = content if b"\0" in content else content + _PRIOR  # which would spoil UTF-16
        found = chardet.detect(
            sample, include_encodings=f"{UNICODE} {CODE_PAGES}".split(), max_bytes=len(sample)
        )
        text = io.TextIOWrapper(
            io.BytesIO(content), encoding := found["encoding"] or "undefined"
        ).read()
    except OSError as error:
        raise VeilcapError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise VeilcapError(
            f"{path}: not a text file; save it as UTF-8 text (from a spreadsheet, as CSV)"
        ) from None
    if "utf" not in encoding.lower() and (word := re.search(r"\w{0,9}[^\0-\x7f]\w{0,9}", text)):
        log.warning(
            "%s: read as %s, which gives %r; if that is wrong, save it as UTF-8",
            path,
            encoding,
            word[0],
        )
    return text


def heading(text: str) -> str:
    """What is compared of a heading: "Image Name" is "image_name"."""
    return re.sub(r"[\W_]", "", text.casefold())


def read_table(
    path: str | Path, columns: Mapping[str, Sequence[str]], optional: Collection[str] = ()
) -> list[tuple[int, dict[str, str]]]:
    """Each row below the header, as its line number and its trimmed cells. Blank rows and other columns are left out.

    `columns` maps each wanted name to the headings that may stand for it, the best first. Those named in `optional`
    may be absent from the file, and are then absent from the rows.
    """
    required = [name for name in columns if name not in optional]

    def places(cells: Sequence[str]) -> dict[str, int]:
        found = [heading(cell) for cell in cells]
        known = (
            (name, heading(each)) for name in columns for each in reversed((*columns[name], name))
        )
        at = {name: found.index(each) for name, each in known if each in found}
        return at if at.keys() >= set(required) else {}

    rows = split_table(path, read_text(path), lambda cells: places(cells).values())
    if not rows:
        wanted = " and ".join(f"{name} ({', '.join(columns[name])})" for name in required)
        raise VeilcapError(f"{path}: no header row with the columns {wanted}")
    used = places(rows[0][1])
    return [
        (line, {name: cells[place].strip() for name, place in used.items()})
        for line, cells in rows[1:]
    ]


def split_table(path: str | Path, text: str, used: Callable[[list[str]], Collection[int]]) -> Rows:
    """The header and the rows below it, none shorter than it. The header is the first row with columns to be `used`."""
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            for line, header in islice(_rows(text, delimiter), ROWS_ABOVE_HEADER):
                headings = [heading(cell) for cell in header]
                if twice := [header[at] for at in used(header) if headings.count(headings[at]) > 1]:
                    raise VeilcapError(f"{path}, line {line}: two columns are headed {twice[0]!r}")
                if used(header):
                    return [(line, header), *_body(path, text, delimiter, line, headings)]
    return []


def _rows(text: str, delimiter: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield line, cells
        line = reader.line_num + 1


def _body(path: str | Path, text: str, delimiter: str, line: int, headings: list[str]) -> Rows:
    width = max(place for place, name in enumerate(headings) if name) + 1
    lines, header_line, rows = text.split("\n"), line, []
    try:
        for line, cells in _rows(text, delimiter):
            if line <= header_line or [heading(cell) for cell in cells] == headings:
                continue
            if breaks := "".join(cells).count("\n"):
                # Read leniently, a quotation mark that is never closed would swallow the rows below it.
                list(_rows("\n".join(lines[line - 1 : line + breaks]), delimiter, strict=True))
            if any(cell.strip() for cell in cells[width:]):
                advice = f"put text that holds {delimiter!r} in double quotes"
                raise VeilcapError(f"{path}, line {line}: more cells than headings; {advice}")
            rows.append((line, cells + [""] * (len(headings) - len(cells))))
    except csv.Error:
        raise VeilcapError(
            f"{path}, line {line}: a quotation mark here or just below is not closed"
        ) from None
    return rows
