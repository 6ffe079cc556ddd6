import pytest

from veilcap.data.samples import SAMPLES, sample
from veilcap.support.errors import UsageError


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_is_installed_and_its_boxes_lie_inside_it(name):
    photo = sample(name)
    height, width, channels = photo.pixels.shape
    assert channels == 3
    assert all(box.clipped(width, height) == box for box in photo.boxes)


def test_an_unknown_sample_lists_the_known_ones():
    with pytest.raises(UsageError, match="astronaut"):
        sample("dog")
