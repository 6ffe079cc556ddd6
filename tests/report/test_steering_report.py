"""The steerability figure and tables, on made-up records."""

import pytest
from made_up import steered, stored

import veilcap
from veilcap.report.steering import steering_figure, steering_table
from veilcap.studies import paper2

POINTS = paper2.steering_curves()


def names_of(stage):
    return [name for name in POINTS if name.rpartition("-")[0] == f"curve-{stage}"]


EARLY, *_, LATE = names_of("att")
CRITICAL = names_of("att-scst")[-1]


@pytest.fixture
def measured(tmp_path):
    """Three of the points, of which none is the transformer's."""
    photos = stored(
        tmp_path,
        steered(LATE, free=18, pixels=10, dev_cider=70),
        steered(EARLY, free=2, pixels=0, dev_cider=40),
        steered(CRITICAL, free=16, pixels=5, dev_cider=80),
    )
    return veilcap.results(tmp_path), photos


def test_later_stages_go_on_counting_the_passes():
    stages = ["curve-att-15", "curve-att-longer-15", "curve-att-scst-1"]
    passes = veilcap.results(study="steering").set_index("row").passes
    assert passes[stages].tolist() == [15, 30, 31]


def test_the_figure_has_each_measured_point_at_its_passes(measured):
    figure = steering_figure(*measured, POINTS)
    curves = [[list(line.get_ydata()) for line in axes.lines] for axes in figure.axes]
    assert curves == [[[10, 90], [80]], [[0, 50], [25]], [[40, 70], [80]]]
    assert list(figure.axes[0].lines[0].get_xdata()) == [POINTS[EARLY].epoch, POINTS[LATE].epoch]
    key = [text.get_text() for text in figure.legends[0].get_texts()]
    assert key == ["Att2in", "Att2in, then self-critical"]


def test_the_axis_ends_near_the_last_measured_point(tmp_path):
    photos = stored(tmp_path, steered("curve-ort-10", free=20, pixels=16, dev_cider=57))
    figure = steering_figure(veilcap.results(tmp_path), photos, POINTS)
    assert figure.axes[0].get_xlim() == (1, 15)
    assert list(figure.axes[0].get_xticks()) == [1, 2, 5, 10]


def test_the_table_says_which_points_have_no_record(measured):
    _, *lines = steering_table("Curves", *measured, POINTS).grid()
    by_name = dict(zip(POINTS, lines, strict=True))
    _, free, pixels, _, before, after, dev_cider, photos = by_name[LATE]
    assert free.startswith("90.0 [") and pixels.startswith("50.0 [")
    assert (before, after, dev_cider, photos) == ("30.0", "5.0", "70.0", "20")
    assert set(by_name[names_of("ort")[0]][1:]) == {"not measured"}
