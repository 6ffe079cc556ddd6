import copy

import pytest
import torch

from veilcap.data.samples import sample
from veilcap.devices import has_bfloat16
from veilcap.errors import UsageError
from veilcap.models.backbones import Backbone
from veilcap.models.encoder import to_image
from veilcap.models.settings import ModelSettings
from veilcap.models.siglip import exactly
from veilcap.training.cache import FeatureCache

PICTURES = torch.stack([to_image(sample(name).pixels, 224) for name in ("astronaut", "coffee")])
rounding = pytest.mark.skipif(not has_bfloat16(), reason="needs a processor with bfloat16")


@pytest.fixture(scope="module")
def fast():
    return Backbone(ModelSettings(backbone="siglip2-base", fast=True))


def with_gradient(backbone):
    picture = PICTURES[:1].clone().requires_grad_()
    features = backbone(picture)
    return features.detach(), torch.autograd.grad(features[..., :8].sum(), picture)[0].flatten()


def test_the_exact_path_is_transformers_own_and_the_fast_one_is_near_it(fast):
    features, gradient = with_gradient(Backbone(ModelSettings(backbone="siglip2-base")))
    with exactly():
        torch.testing.assert_close(fast(PICTURES[:1]), features, atol=5e-3, rtol=0)
    near, near_gradient = with_gradient(fast)
    assert torch.cosine_similarity(near, features, 2).mean() > 0.995
    assert torch.cosine_similarity(near_gradient, gradient, 0) > 0.8


@rounding
def test_rounding_does_not_depend_on_the_batch_or_on_being_a_copy(fast):
    assert torch.equal(fast(PICTURES)[1:], copy.deepcopy(fast)(PICTURES[1:]))


@rounding
def test_the_feature_cache_keeps_precisions_apart(fast):
    with exactly():
        exact = FeatureCache(fast).folder
    assert FeatureCache(fast).folder != exact


@pytest.mark.parametrize("changes", [{"backbone": "resnet18"}, {"trained": "all"}, {"size": 256}])
def test_only_a_frozen_siglip_is_fast(changes):
    with pytest.raises(UsageError, match="fast is for a frozen SigLIP"):
        ModelSettings(**{"backbone": "siglip2-base", "fast": True} | changes)
