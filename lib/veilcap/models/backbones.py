"""Pretrained networks that turn a picture into a grid of cells."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from veilcap.models.convolutions import Convolution
from veilcap.models.frozen import speed_up
from veilcap.models.settings import SIGLIPS, TRANSFORMERS, ModelSettings
from veilcap.models.siglip import REPOSITORIES, WIDTH, Siglip
from veilcap.support.errors import VeilcapError
from veilcap.support.hub import IMAGENET, hub_folder, quietly

RECIPES = {"hub": "a1_in1k", "original": "tv_in1k"}  # timm's names for a ResNet's weights


class Backbone(nn.Module):
    """Pictures (B, 3, H, W) in [0, 1] to (B, summaries + cells, width): any summary token, then the grid by rows."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.summaries = int(settings.backbone in TRANSFORMERS)
        self.keep_statistics, frozen = settings.keep_statistics, settings.trained == "none"
        with torch.random.fork_rng(
            []
        ):  # a frozen backbone is not saved, so even a random one must be repeatable
            torch.default_generator.manual_seed(0)
            build = (
                _transformer
                if self.summaries
                else _tiny
                if settings.backbone == "tiny"
                else _resnet
            )
            self.network, self.width = build(settings)
        repeats = 2 if settings.streams == "six-channel" and not frozen else 1
        if repeats == 2:
            _widen(next(part for part in self.network.modules() if isinstance(part, nn.Conv2d)))
        mean, deviation = ((0.5,) * 3,) * 2 if settings.backbone in SIGLIPS else IMAGENET
        self.register_buffer("mean", torch.tensor(mean * repeats).view(-1, 1, 1), persistent=False)
        self.register_buffer(
            "deviation", torch.tensor(deviation * repeats).view(-1, 1, 1), persistent=False
        )
        if frozen:
            speed_up(self.network)
        for name, part in self.network.named_children():
            part.requires_grad_(
                settings.trained == "all" or (not frozen and name in ("layer2", "layer3", "layer4"))
            )
        if not settings.fast:
            self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def rounds(self) -> bool:
        """Whether it works in bfloat16, here and now."""
        return isinstance(self.network, Siglip) and self.network.rounds()

    @property
    def name(self) -> str:
        """Backbones of one name give the same outputs."""
        return f"{self.settings.backbone}-{self.settings.weights}{'-bfloat16' * self.rounds}"

    def train(self, mode: bool = True) -> "Backbone":
        """A frozen part stays in evaluation mode, so that its BatchNorm statistics are frozen too."""
        super().train(mode)
        for part in self.network.children():
            if not any(weight.requires_grad for weight in part.parameters()):
                part.eval()
        for part in self.network.modules():
            if self.keep_statistics and isinstance(part, nn.BatchNorm2d):
                part.eval()
        return self

    def forward(self, pictures: Tensor) -> Tensor:
        pictures = (pictures - self.mean) / self.deviation
        if self.settings.fast:
            return self.network(pictures.contiguous())
        pictures = pictures.contiguous(memory_format=torch.channels_last)
        if not self.summaries:
            return self.network(pictures).flatten(2).transpose(1, 2)
        output = self.network(pictures, interpolate_pos_encoding=True)
        cells = (
            output.last_hidden_state
        )  # DINOv2's begin with its class token; SigLIP pools its own afterwards
        return (
            torch.cat([output.pooler_output[:, None], cells], 1)
            if self.name.startswith("siglip")
            else cells
        )


def pretrained(backbone: str, weights: str = "hub") -> Path:
    """The folder of a backbone's files from the hub, which are fetched if need be."""
    if backbone not in TRANSFORMERS:
        return hub_folder(f"timm/{backbone}.{RECIPES[weights]}", ["model.safetensors"])
    return hub_folder(
        REPOSITORIES.get(backbone, f"facebook/{backbone}"), ["config.json", "model.safetensors"]
    )


def _resnet(settings: ModelSettings) -> tuple[nn.Module, int]:
    import torchvision  # which takes as long to import as torch

    named = "IMAGENET1K_V1" if settings.backbone == "resnet18" else "IMAGENET1K_V2"
    try:
        resnet = torchvision.models.get_model(
            settings.backbone, weights=named if settings.weights == "torchvision" else None
        )
    except OSError as error:
        raise VeilcapError(f"could not fetch torchvision's {settings.backbone}: {error}") from error
    if settings.weights in RECIPES:
        resnet.load_state_dict(
            load_file(pretrained(settings.backbone, settings.weights) / "model.safetensors")
        )
    network = nn.Sequential()
    # The first ReLU gives the same after the pooling as before it, on a quarter of the values.
    for name in ("conv1", "bn1", "maxpool", "relu", "layer1", "layer2", "layer3", "layer4"):
        network.add_module(name, resnet.get_submodule(name))
    for part in network.modules():
        if isinstance(part, nn.Conv2d):
            part.__class__ = Convolution
    return network, resnet.fc.in_features


def _transformer(settings: ModelSettings) -> tuple[nn.Module, int]:
    """Of SigLIP, only the half that reads pictures."""
    if settings.fast:
        return Siglip(settings.backbone), WIDTH
    import transformers

    folder = pretrained(settings.backbone)
    kind: Any = (
        transformers.Dinov2Model
        if settings.backbone == "dinov2-small"
        else transformers.SiglipVisionModel
    )
    with quietly():
        config = kind.config_class.from_pretrained(folder)
        network = (
            kind(config)
            if settings.weights == "random"
            else kind.from_pretrained(folder, config=config)
        )
    return network, config.hidden_size


def _tiny(settings: ModelSettings) -> tuple[nn.Module, int]:
    """Never pretrained: it learns drawn scenes in seconds."""
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [
            nn.Conv2d(before, after, 3, stride=2, padding=1),
            nn.GroupNorm(4, after),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers), 64


def _widen(convolution: nn.Conv2d) -> None:
    """Six input channels, each picture through half the pretrained filter: two equal pictures act as one did."""
    convolution.weight = nn.Parameter(convolution.weight.detach().repeat(1, 2, 1, 1) / 2)
    convolution.in_channels = 6
