"""Files are written whole or not at all, and a writer that is killed leaves nothing for good."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from veilcap.support.errors import AlreadyExists
from veilcap.support.files import atomic, remove_partials, write_bytes

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes and file locks")

WRITER = """
import os, pathlib, sys
from veilcap.support.files import atomic

if sys.argv[2] == "named" and hasattr(os, "O_TMPFILE"):
    del os.O_TMPFILE
with atomic(pathlib.Path(sys.argv[1])) as stream:
    stream.write(b"a clear photo")
    stream.flush()
    print("written", flush=True)
    sys.stdin.read()
"""


@contextmanager
def halfway(path, route):
    """Another process, which has written its bytes and goes on when its input ends."""
    command = [sys.executable, "-c", WRITER, path, route]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"written"
        yield process


@pytest.fixture(params=["unnamed files", "named files", "no links"])
def each_disk(request, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    if request.param == "named files":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    if request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)


def test_a_file_is_replaced_only_when_that_is_allowed(tmp_path, each_disk):
    path = tmp_path / ("é" * 120)  # nearly the longest name that a disk takes
    write_bytes(path, b"first", replace=False)
    with pytest.raises(AlreadyExists):
        write_bytes(path, b"second", replace=False)
    assert path.read_bytes() == b"first"
    write_bytes(path, b"third")
    assert path.read_bytes() == b"third"
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_write_leaves_the_old_file_alone(tmp_path, each_disk):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), atomic(path) as stream:
        stream.write(b"new")
        raise ZeroDivisionError
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_error_names_the_target(tmp_path, each_disk):
    (tmp_path / "a").mkdir()
    with pytest.raises(OSError) as raised:
        write_bytes(tmp_path / "a", b"new")
    assert raised.value.filename == str(tmp_path / "a")
    assert list(tmp_path.iterdir()) == [tmp_path / "a"]


@posix_only
def test_a_private_file_is_its_owners_alone(tmp_path, each_disk):
    write_bytes(tmp_path / "a", b"key", private=True)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
def test_a_killed_writer_leaves_nothing_on_linux(tmp_path):
    with halfway(tmp_path / "a.png", "unnamed") as process:
        process.kill()
    assert list(tmp_path.iterdir()) == []


@posix_only
def test_a_partial_file_is_removed_once_its_writer_is_dead(tmp_path):
    with halfway(tmp_path / "a.png", "named") as process:
        (partial,) = tmp_path.iterdir()
        assert partial.name.startswith(".a.png.")
        os.utime(partial, (0, 0))  # however slow the writer is
        assert remove_partials(tmp_path) == []
        process.kill()
    assert remove_partials(tmp_path) == [partial]
    assert list(tmp_path.iterdir()) == []


def test_cleaning_up_disturbs_no_writer_and_no_other_programs_file(tmp_path):
    others = [tmp_path / ".b.png.partial", tmp_path / "set.zip.partial"]
    for path in others:
        path.write_bytes(b"theirs")
    with halfway(tmp_path / "a.png", "named"):
        assert remove_partials(tmp_path) == []
    assert (tmp_path / "a.png").read_bytes() == b"a clear photo"
    assert set(tmp_path.iterdir()) == {tmp_path / "a.png", *others}
    assert remove_partials(tmp_path / "not there") == []
