"""Execute notebooks with their defaults, and save them in place.

What differs from one run or one machine to the next is removed from the outputs.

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

from veilcap.batch.execution import execute
from veilcap.support import course
from veilcap.support.errors import VeilcapError
from veilcap.support.files import cache_dir, write_bytes

MAX_BYTES = 1_000_000
PLOT_COLOURS = 4_000  # a picture with more holds a photo
WIDGET = "application/vnd.jupyter.widget-view+json"
WIDGET_TEXT = "(an interactive widget: run the notebook to use it)"
LOG_LINE = re.compile(r"^\d\d:\d\d:\d\d .*\n?", re.MULTILINE)
PANDAS_STYLE_ID = re.compile(r"(?<=T_)[0-9a-f]{5}(?![0-9a-z])")
MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def main(names: list[str]) -> None:
    for name in names or course.NOTEBOOKS:
        path = course.find_notebook(name)
        if path is None:
            sys.exit(f"error: {name}: no such notebook")
        started = time.monotonic()
        try:
            refresh(path)
        except VeilcapError as error:
            sys.exit(f"error: {error}")
        seconds = time.monotonic() - started
        megabytes = path.stat().st_size / 1e6
        print(f"{path.name}: {seconds:.0f} s, {megabytes:.2f} MB")


def refresh(path: Path) -> None:
    """Format the notebook, execute it, and replace it with the stripped result."""
    formatter = [sys.executable, "-m", "ruff", "format", "--quiet"]
    subprocess.run([*formatter, path], check=True)

    # The working folder is empty, so that no earlier run shows in the outputs.
    executed = Path("runs", "refresh", path.name)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        execute(path, executed, {}, cwd=scratch)

    notebook = nbformat.read(executed, as_version=4)
    stand_ins = {
        str(scratch): ".",
        str(Path(__file__).resolve().parents[2]): ".",
        sysconfig.get_path("purelib"): "<site-packages>",
        str(cache_dir()): "<cache>",
        str(Path.home()): "~",
    }
    strip(notebook, stand_ins)
    content = (nbformat.writes(notebook) + "\n").encode()
    if len(content) > MAX_BYTES:
        raise VeilcapError(
            f"{path}: {len(content):,} bytes with its outputs, "
            f"over the limit of {MAX_BYTES:,}"
        )
    write_bytes(path, content)


def code_digest(notebook: NotebookNode) -> str:
    """Stored in a notebook, it shows whether the code has changed since it ran."""
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return hashlib.sha256(json.dumps(code).encode()).hexdigest()[:16]


def strip(notebook: NotebookNode, stand_ins: dict[str, str]) -> None:
    """Keep only sources, tags and outputs. `stand_ins` replace this machine's paths."""
    notebook.nbformat_minor = 5
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook.metadata = {
        "kernelspec": kernel,
        "language_info": {"name": "python"},
        "veilcap": {"code": code_digest(notebook)},
    }
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        kept = [key for key in ("tags", "jupyter") if cell.metadata.get(key)]
        cell.metadata = {key: cell.metadata[key] for key in kept}
        if cell.cell_type == "code":
            cell.outputs = _cleaned(cell.outputs, stand_ins)


def _cleaned(
    outputs: list[NotebookNode], stand_ins: dict[str, str]
) -> list[NotebookNode]:
    cleaned = []
    for output in _merged(outputs):
        if output.output_type != "stream":
            _clean_display(output, stand_ins)
            cleaned.append(output)
            continue
        if output.name == "stderr":
            output.text = LOG_LINE.sub("", output.text)
        output.text = _portable(output.text, stand_ins)
        if output.text:
            cleaned.append(output)
    return cleaned


def _merged(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """Join the pieces of each stream, as timing decides where they are cut."""
    merged = []
    open_streams: dict[str, NotebookNode] = {}
    for output in outputs:
        if output.output_type != "stream":
            open_streams = {}  # text after a picture stays after it
            merged.append(output)
        elif output.name in open_streams:
            open_streams[output.name].text += output.text
        else:
            open_streams[output.name] = output
            merged.append(output)
    return merged


def _clean_display(output: NotebookNode, stand_ins: dict[str, str]) -> None:
    if WIDGET in output.data:
        output.data = {"text/plain": WIDGET_TEXT}
    for kind, content in output.data.items():
        if kind.startswith("text/"):
            output.data[kind] = _portable(content, stand_ins)
    if output.data.get("image/png"):
        _compress_picture(output)


def _compress_picture(output: NotebookNode) -> None:
    """Give a plot a palette, and make a JPEG of a picture that holds a photo."""
    png = base64.b64decode(output.data.pop("image/png"))
    picture = Image.open(io.BytesIO(png)).convert("RGB")
    smaller = io.BytesIO()
    if picture.getcolors(PLOT_COLOURS):
        kind = "image/png"
        picture.quantize().save(smaller, "PNG")
    else:
        kind = "image/jpeg"
        picture.save(smaller, "JPEG", quality=80, progressive=True)
    output.data[kind] = base64.b64encode(smaller.getvalue()).decode()
    if "image/png" in output.metadata:
        output.metadata[kind] = output.metadata.pop("image/png")


def _portable(text: str, stand_ins: dict[str, str]) -> str:
    # The longest comes first, since one folder may lie inside another.
    for folder in sorted(stand_ins, key=len, reverse=True):
        whole_name = rf"(?<![\w.]){re.escape(folder)}(?![\w-])"
        text = re.sub(whole_name, stand_ins[folder], text)
    text = PANDAS_STYLE_ID.sub("", text)
    return MEMORY_ADDRESS.sub("", text)


if __name__ == "__main__":
    main(sys.argv[1:])
