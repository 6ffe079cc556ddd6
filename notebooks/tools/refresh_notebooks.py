"""Execute notebooks with their defaults and save them in place, without what differs from one run to the next.

Usage: python notebooks/tools/refresh_notebooks.py [NOTEBOOK...]
"""

import base64
import hashlib
import io
import json
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from PIL import Image

from veilcap.batch import execution as runner
from veilcap.support import course
from veilcap.support.errors import VeilcapError
from veilcap.support.files import cache_dir, write_bytes

MAX_BYTES = 1_000_000
PLOT_COLOURS = 4_000  # a picture with more holds a photo
LOG_LINE = re.compile(r"^\d\d:\d\d:\d\d .*\n?", re.MULTILINE)
WIDGET = "application/vnd.jupyter.widget-view+json"


def code_digest(notebook: NotebookNode) -> str:
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha256(json.dumps(code).encode()).hexdigest()[:16]


def strip(notebook: NotebookNode, places: dict[str, str]) -> None:
    """Keep sources, tags and outputs. `places` maps each of this machine's folders to what stands for it."""
    notebook.nbformat_minor = 5
    notebook.metadata = {
        "kernelspec": {
            "display_name": "Python 3",
            "language": "python",
            "name": "python3",
        },
        "language_info": {"name": "python"},
        "veilcap": {"code": code_digest(notebook)},
    }
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = {
            key: cell.metadata[key]
            for key in ("tags", "jupyter")
            if cell.metadata.get(key)
        }
        if cell.cell_type == "code":
            cell.outputs = [
                each for each in _merged(cell.outputs) if _clean(each, places)
            ]


def _merged(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """Where a stream is cut into outputs, and how the two streams interleave, depends on timing."""
    merged: list[NotebookNode] = []
    streams: dict[str, NotebookNode] = {}
    for output in outputs:
        if output.output_type != "stream":
            streams = {}
        elif streams.setdefault(output.name, output) is not output:
            streams[output.name].text += output.text
            continue
        merged.append(output)
    return merged


def _clean(output: NotebookNode, places: dict[str, str]) -> bool:
    """Clean one output, and say whether anything is left of it."""
    if output.output_type == "stream":
        output.text = _portable(
            LOG_LINE.sub("", output.text) if output.name == "stderr" else output.text,
            places,
        )
        return bool(output.text)
    if WIDGET in output.data:
        output.data = {
            "text/plain": "(an interactive widget: run the notebook to use it)"
        }
    for kind, content in output.data.items():
        if kind.startswith("text/"):
            output.data[kind] = _portable(content, places)
    if png := base64.b64decode(output.data.get("image/png", "")):
        picture = Image.open(io.BytesIO(png)).convert("RGB")
        if picture.getcolors(PLOT_COLOURS):
            picture.quantize().save(smaller := io.BytesIO(), "PNG")
            output.data["image/png"] = base64.b64encode(smaller.getvalue()).decode()
        else:
            picture.save(smaller := io.BytesIO(), "JPEG", quality=80, progressive=True)
            del output.data["image/png"]
            output.data["image/jpeg"] = base64.b64encode(smaller.getvalue()).decode()
            if "image/png" in output.metadata:
                output.metadata["image/jpeg"] = output.metadata.pop("image/png")
    return True


def _portable(text: str, places: dict[str, str]) -> str:
    for folder in sorted(places, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", places[folder], text)
    return re.sub(
        r"(?<=T_)[0-9a-f]{5}(?![0-9a-z])| at 0x[0-9a-fA-F]+", "", text
    )  # pandas' style ids; addresses


def refresh(path: Path) -> None:
    subprocess.run(
        [sys.executable, "-m", "ruff", "format", "--quiet", path], check=True
    )
    with tempfile.TemporaryDirectory() as name:
        scratch = (
            Path(name).resolve()
        )  # an empty working folder, so that no earlier run shows in the outputs
        executed = Path("runs", "refresh", path.name)
        runner.execute(path, executed, {}, cwd=scratch)
    notebook = nbformat.read(executed, as_version=4)
    places = {
        scratch: ".",
        Path(__file__).resolve().parents[2]: ".",
        Path(sysconfig.get_path("purelib")): "<site-packages>",
        cache_dir(): "<cache>",
        Path.home(): "~",
    }
    strip(notebook, {str(folder): stand_in for folder, stand_in in places.items()})
    content = (nbformat.writes(notebook) + "\n").encode()
    if len(content) > MAX_BYTES:
        raise VeilcapError(
            f"{path}: {len(content):,} bytes with its outputs, over the limit of {MAX_BYTES:,}"
        )
    write_bytes(path, content)


def main(names: list[str]) -> None:
    for name in names or map(str, course.notebooks()):
        started = time.monotonic()
        if (path := course.find(name)) is None:
            sys.exit(f"error: {name}: no such notebook")
        try:
            refresh(path)
        except VeilcapError as error:
            sys.exit(f"error: {error}")
        print(
            f"{path.name}: {time.monotonic() - started:.0f} s, {path.stat().st_size / 1e6:.2f} MB"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
