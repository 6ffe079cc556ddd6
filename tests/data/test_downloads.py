import hashlib
import io
import random
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from veilcap.data import downloads
from veilcap.data.glove import read_glove
from veilcap.support.errors import VeilcapError

CONTENT = random.Random(0).randbytes(300_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = (
            int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if server.ranges else 0
        )
        server.starts.append(start)
        limit = server.limits.pop(0) if server.limits else None
        if limit == 0:
            return self.send_error(503)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(server.body) - start))
        self.end_headers()
        self.wfile.write(server.body[start:][:limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Serves one zip file. Each of `limits` cuts one reply short, and 0 is an outage."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as files:
        files.writestr("photos/a.jpg", CONTENT)
        files.writestr("__MACOSX/photos/._a.jpg", "")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = packed.getvalue()
        server.ranges = True
        server.limits = []
        server.starts = []
        checksum = f"md5:{hashlib.md5(server.body).hexdigest()}"
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        server.archive = {
            "url": url,
            "size": len(server.body),
            "checksum": checksum,
            "wanted": ["photos"],
        }
        monkeypatch.setitem(downloads.ARCHIVES, "flickr8k", [server.archive])
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def visible(folder):
    return [path.name for path in folder.iterdir() if not path.name.startswith(".")]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on_and_is_not_repeated(server, tmp_path, ranges):
    server.ranges = ranges
    server.limits = [100_000, 0]
    with pytest.raises(VeilcapError, match=r"set\.zip.*503.*resume"):
        downloads.download("flickr8k", tmp_path)
    assert visible(tmp_path) == ["set.zip.partial"]
    for _ in range(2):
        assert (downloads.download("flickr8k", tmp_path) / "photos/a.jpg").read_bytes() == CONTENT
    assert visible(tmp_path) == ["photos"]
    assert len(server.starts) == 3 and (server.starts[-1] > 0) == ranges


def test_a_wrong_checksum_leaves_nothing(server, tmp_path):
    server.archive["checksum"] = "sha256:00"
    with pytest.raises(VeilcapError, match="checksum"):
        downloads.download("flickr8k", tmp_path)
    assert visible(tmp_path) == []


def test_the_users_own_archive_is_used_and_kept(server, tmp_path):
    (tmp_path / "set.zip").write_bytes(server.body)
    assert sorted(visible(downloads.download("flickr8k", tmp_path))) == ["photos", "set.zip"]
    assert server.starts == []


@pytest.mark.parametrize("start", ["", "\ufeff", "5 2\r\n"])
def test_glove_gives_vectors_in_the_order_asked(tmp_path, start):
    (tmp_path / "g.txt").write_bytes(
        f"{start}dog 1 2\r\nat a@b.c 9 9\nat 3 4 \n\ncafé 5e-1 6\ndog 7 7\n".encode()
    )
    vectors, found = read_glove(tmp_path / "g.txt", ["café", "<unk>", "at", "dog"])
    assert vectors.dtype == "float32" and vectors.tolist() == [[0.5, 6], [0, 0], [3, 4], [1, 2]]
    assert found.tolist() == [True, False, True, True]


@pytest.mark.parametrize(
    "content", [b"", b"PK\x03\x04 \xff", b"a 1 2\ndog 1", b"a 1 2\ndog 1 nan", b"a 1 2\ndog 1 2 3"]
)
def test_a_damaged_glove_file_names_the_line(tmp_path, content):
    (tmp_path / "g.txt").write_bytes(content)
    with pytest.raises(VeilcapError, match=r"g\.txt, line \d"):
        read_glove(tmp_path / "g.txt", ["dog"])


def test_real_glove(shared_data):
    vectors, found = read_glove(
        shared_data / "glove/glove.300d.subset.txt", ["dog", "puppy", "snow"]
    )
    assert (
        found.all()
        and vectors.shape == (3, 300)
        and vectors[0] @ vectors[1] > vectors[0] @ vectors[2]
    )
