"""The labels in words, and the colours that go with them."""

import re

import pandas as pd
import pytest
from made_up import captioning, stored
from matplotlib.colors import to_hex

import veilcap
from veilcap.report.colours import colour
from veilcap.report.estimates import Estimate, estimates
from veilcap.report.labels import column_title, label
from veilcap.report.plots import estimates_figure
from veilcap.report.tables import Table
from veilcap.studies import catalogue
from veilcap.studies.study import PROFILES


@pytest.mark.parametrize("profile", PROFILES)
def test_every_row_of_the_course_has_a_label_of_its_own(profile):
    assert [name for _, name in catalogue.rows(profile) if label(name) == name] == []
    by_label = {}
    for study, name in catalogue.rows(profile):
        assert by_label.setdefault((study, label(name)), name) == name
        assert label(label(name)) == label(name)


def test_a_label_is_put_together_from_the_parts_of_a_name():
    forced = label("coco-say-att-scst-human-alpha1-forced")
    assert forced == "Att2in: say a person's caption, α = 1, teacher-forced, MSCOCO"
    gap = label("proposed − blocked, photos with a face")
    assert gap == f"{label('proposed')} − {label('blocked')}, photos with a face"
    assert label("blocked@1f2e").startswith(label("blocked")) and "1f2e" in label("blocked@1f2e")
    assert column_title("by-ort-noise.kar") == "KAR, random noise, read by ORT"


@pytest.mark.parametrize(
    "name",
    ["mine", "mine-beam", "hide-ort-zebra", "mine@1f2e", "ResNet, frozen", "{rows}-beam", ""],
)
def test_a_users_own_name_stays(name):
    assert label(name) == name


def test_a_table_shows_rows_and_measures_in_words_and_other_levels_as_they_are():
    levels = {"photos": ["original"], "row": ["original"], "measure": ["similar_kar"]}
    frame = pd.DataFrame({"jpeg.kar": [1.0]}, pd.MultiIndex.from_frame(pd.DataFrame(levels)))
    text = Table("A title", frame).markdown()
    assert "| original | Clear photo | KAR of similar words | 1.0 |" in text
    assert "KAR, after JPEG" in text


def drawn_colours(figure):
    return [to_hex(line.get_color()) for line in figure.axes[0].lines if len(line.get_xdata())]


def test_a_renamed_row_keeps_its_colour_and_the_key_has_every_colour(tmp_path):
    rows = ["blocked", "proposed", "mine"]
    stored(tmp_path, *(captioning(row, 30) for row in rows))
    ours = estimates(veilcap.results(tmp_path, per_photo=True), rows, ["CIDEr", "ROUGE_L"])
    figure = estimates_figure(ours.rename({"blocked": "Schwarz", "proposed": "The ort-like one"}))

    assert drawn_colours(figure) == [to_hex(colour(row)) for row in rows]
    assert len(set(drawn_colours(figure))) == 3
    (key,) = figure.legends
    assert set(drawn_colours(figure)) <= {to_hex(line.get_color()) for line in key.legend_handles}
    texts = [text.get_text() for text in key.texts]
    assert len(texts) == len(set(texts))


def test_rates_share_one_scale_and_sizes_start_at_zero():
    small = Estimate(2, 1, 3)
    ours = pd.DataFrame({name: {"ort": small} for name in ("precision", "jpeg.recall", "rms")})
    *rates, size = estimates_figure(ours).axes
    for axes in rates:
        left, right = axes.get_xlim()
        assert left <= 0 and right >= 100 and re.search(r"\(%\)$", axes.get_xlabel())
    assert size.get_xlim()[0] <= 0 < 3 <= size.get_xlim()[1] < 10
