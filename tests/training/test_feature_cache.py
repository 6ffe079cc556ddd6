import gpu
import pytest
import torch

from veilcap.data.vocabulary import Vocabulary
from veilcap.models.checkpoints import build_captioner
from veilcap.models.settings import ModelSettings
from veilcap.support.errors import VeilcapError
from veilcap.training.cache import FeatureCache


def test_features_that_overflow_are_refused_and_the_gpu_check_has_none(tmp_path, monkeypatch):
    monkeypatch.setenv("VEILCAP_CACHE", str(tmp_path))
    settings = ModelSettings(backbone="resnet101", weights="random")
    model = build_captioner(settings, Vocabulary([]))
    cache = FeatureCache(model.encoder.backbone(0))
    pictures = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with pytest.raises(VeilcapError, match=r"resnet101-random .* not finite"):
        cache.add(pictures)
    assert not list(tmp_path.rglob("*.safetensors"))

    gpu.damp_residuals(model)
    features = cache.read(cache.add(pictures))
    assert 0.1 < features.max() < 1000
