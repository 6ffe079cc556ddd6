import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture(scope="session", autouse=True)
def _isolated_cache(tmp_path_factory):
    """No test reads or fills the user's cache. Models from the hub stay in the hub's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VEILCAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which the project cannot ship."""
    folder = os.environ.get("VEILCAP_TEST_DATA")
    if not folder:
        pytest.skip("needs real data: set VEILCAP_TEST_DATA to its folder")
    if not Path(folder).is_dir():
        pytest.fail(f"VEILCAP_TEST_DATA names {folder}, which is not a folder")
    return Path(folder)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The folder of a corpus of 40 drawn scenes: 32 to train on, 4 for dev and 4 for test."""
    from veilcap.data.scenes import draw_scenes

    folder = tmp_path_factory.mktemp("data") / "scenes"
    draw_scenes(folder, 40, seed=0, size=32)
    return folder


@pytest.fixture
def small_row():
    """A row that trains on `scenes` in about a second."""
    from veilcap.studies.paper1 import rows

    return rows("demo")["proposed"].but(
        corpus="any", epochs=2, batch=8, width=16, encoder_width=16, attention_width=16
    )
