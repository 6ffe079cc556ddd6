import numpy as np
import pytest
import torch

from veilcap.encryption import drpe
from veilcap.encryption.ciphers import (
    CIPHERS,
    as_channels,
    decrypt_cbc,
    drpe_fresh,
    drpe_reused,
    encrypt_cbc,
)
from veilcap.regions.boxes import Box, union

KEY = bytes(range(32))
NONCE = bytes(12)
OTHER_NONCE = bytes([1] * 12)
IMAGE = torch.randint(0, 256, (3, 20, 24), generator=torch.Generator().manual_seed(0)) / 255
REGIONS = {
    "one": [Box(3, 2, 9, 7)],
    "overlapping": [Box(0, 0, 10, 10), Box(5, 5, 19, 15)],
    "one pixel": [Box(23, 19, 1, 1)],
    "whole": [Box(0, 0, 24, 20)],
}


def levels(image):
    return (image * 255).round()


def test_drpe_is_equation_1():
    plane = IMAGE[0].double().numpy()
    masks = drpe.phase_masks(KEY, (20, 24))
    rows, columns = (np.exp(-2j * np.pi * np.outer(range(n), range(n)) / n) for n in (20, 24))
    spectrum = rows @ (plane * masks[0]) @ columns * masks[1]
    assert np.allclose(
        drpe.encrypt(plane, masks), rows.conj() @ spectrum @ columns.conj() / plane.size
    )
    assert np.allclose(abs(masks), 1)


@pytest.mark.parametrize("boxes", REGIONS.values(), ids=REGIONS)
@pytest.mark.parametrize("cipher", [drpe_reused, drpe_fresh])
def test_drpe_undoes_exactly(cipher, boxes):
    encrypted = cipher(IMAGE, boxes, KEY, NONCE)
    assert torch.equal(levels(cipher(encrypted, boxes, KEY, NONCE, undo=True)), levels(IMAGE))
    assert not torch.equal(
        levels(cipher(encrypted, boxes, bytes(32), NONCE, undo=True)), levels(IMAGE)
    )


@pytest.mark.parametrize("boxes", REGIONS.values(), ids=REGIONS)
def test_cbc_keeps_its_tail(boxes):
    encrypted, overflow = encrypt_cbc(IMAGE, boxes, KEY, NONCE)
    assert 1 <= len(overflow) <= 16
    assert torch.equal(decrypt_cbc(encrypted, overflow, boxes, KEY, NONCE), IMAGE)


@pytest.mark.parametrize("name", sorted(set(CIPHERS) - {"clear"}))
def test_only_the_regions_change_in_both_pictures(name):
    boxes = REGIONS["overlapping"]
    inside = torch.from_numpy(union(boxes, 24, 20))
    for picture in as_channels(CIPHERS[name](IMAGE, boxes, KEY, NONCE)).chunk(2):
        assert torch.equal(picture[:, ~inside], IMAGE[:, ~inside])
        assert (levels(picture) != levels(IMAGE))[:, inside].float().mean() > 0.95


def test_only_the_papers_masks_are_reused():
    grey = IMAGE[:1].repeat(3, 1, 1)
    boxes = REGIONS["one"]
    reused = drpe_reused(grey, boxes, KEY, NONCE)
    fresh = drpe_fresh(grey, boxes, KEY, NONCE)
    assert torch.equal(reused, drpe_reused(grey, boxes, KEY, OTHER_NONCE))
    assert torch.allclose(reused[0], reused[1])
    assert not torch.allclose(fresh, drpe_fresh(grey, boxes, KEY, OTHER_NONCE))
    assert not torch.allclose(fresh[0], fresh[1])


def test_the_models_planes_are_not_clipped():
    assert as_channels(drpe_reused(IMAGE, REGIONS["one"], KEY, NONCE)).min() < 0
