"""One pass of the YuNet face detector (Wu, Peng and Yu, 2023), from whichever copy of it can be had.

The ONNX file runs in OpenCV. Its makers' package `yuface` is the same network compiled into C, and is slower.
"""

import ctypes
import functools
import hashlib
import importlib.util
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import cache_dir, write_bytes

REPOSITORY, FILE = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
LOWEST_SCORE, OVERLAP = (
    0.2,
    0.45,
)  # compiled into yuface; OpenCV is given the same, so that the two agree
RETRY_SECONDS = 24 * 3600
_STRIDE = 32
_IN_USE = threading.Lock()  # both copies keep state between calls


def run(rgb: np.ndarray) -> np.ndarray:
    """(N, 5) rows of x, y, w, h and score, the surest first."""
    height, width = rgb.shape[:2]
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    bgr = cv2.copyMakeBorder(bgr, 0, -height % _STRIDE, 0, -width % _STRIDE, cv2.BORDER_CONSTANT)
    with _IN_USE:
        if (path := model_file()) is None:
            return _run_yuface(bgr)
        network = _network(path)
        network.setInputSize(bgr.shape[1::-1])
        found = network.detect(bgr)[1]
    return np.empty((0, 5)) if found is None else found[:, [0, 1, 2, 3, 14]].astype(float)


def model_file() -> Path | None:
    """The file that `VEILCAP_YUNET` names, else the hub's, else None, which stands for `yuface`."""
    if named := os.environ.get("VEILCAP_YUNET"):
        if not Path(named).is_file():
            raise UsageError(f"{named}: no such file (named by VEILCAP_YUNET)")
        return Path(named)
    return _fetch(cache_dir() / "models" / FILE)


@functools.cache
def _fetch(kept: Path) -> Path | None:
    if kept.is_file():
        return kept
    failure, has_fallback = kept.with_suffix(".unavailable"), _yuface_library() is not None
    if has_fallback and failure.exists() and time.time() - failure.stat().st_mtime < RETRY_SECONDS:
        return None
    try:
        downloaded = _download()
    except (
        Exception
    ) as error:  # the hub's client lets through the errors of whichever HTTP library it uses
        if not has_fallback:
            raise VeilcapError(
                f"cannot get the face detector ({type(error).__name__}): download {FILE} from the Hugging Face "
                f"repository {REPOSITORY} and set VEILCAP_YUNET to its path"
            ) from error
        with suppress(OSError):
            write_bytes(failure, b"")
        return None
    with suppress(OSError):  # with a copy of our own, later starts need not import the hub's client
        write_bytes(kept, downloaded.read_bytes())
    return downloaded


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(REPOSITORY, FILE, etag_timeout=5))
    if hashlib.sha256(path.read_bytes()).hexdigest() != SHA256:
        raise VeilcapError(f"{path}: wrong checksum")
    return path


@functools.cache
def _network(path: Path) -> Any:
    level = cv2.utils.logging.setLogLevel(
        cv2.utils.logging.LOG_LEVEL_ERROR
    )  # OpenCV 5 remarks on its own defaults
    try:
        model = np.frombuffer(
            path.read_bytes(), np.uint8
        )  # on Windows, OpenCV cannot open a path with accents
        return cv2.FaceDetectorYN.create(
            "onnx", model, np.empty(0, np.uint8), (320, 320), LOWEST_SCORE, OVERLAP
        )
    except cv2.error:
        raise UsageError(f"{path}: not a YuNet model") from None
    finally:
        cv2.utils.logging.setLogLevel(level)


def _run_yuface(bgr: np.ndarray) -> np.ndarray:
    """Call its C library with a buffer of our own: the package's Python function leaks one for each picture."""
    result = np.zeros(
        2 + 16 * 1024, np.int16
    )  # a 32-bit count, then 16 values for each of at most 1,024 faces
    _facedetect_cnn()(result.ctypes, bgr.ctypes, bgr.shape[1], bgr.shape[0], bgr.strides[0])
    found = result[2:].reshape(-1, 16)[: result[:2].view(np.int32)[0]]
    # Each value has been cut down to a whole number, so the middle of that step is the best estimate.
    return (found[:, [1, 2, 3, 4, 0]] + 0.5) / [1, 1, 1, 1, 100]


@functools.cache
def _facedetect_cnn() -> Any:
    importlib.import_module("yuface")  # loads the OpenMP library that comes with it
    return ctypes.CDLL(str(_yuface_library()))["_Z14facedetect_cnnPhS_iii"]


def _yuface_library() -> Path | None:
    spec = importlib.util.find_spec("yuface")
    library = Path(spec.origin).with_name("libfacedetection.so") if spec and spec.origin else None
    return library if library and library.is_file() else None
