"""What a captioner is made of. A checkpoint stores these settings beside its weights."""

from dataclasses import dataclass

from veilcap.support.errors import UsageError, check_choices

SIGLIPS = ("siglip-base", "siglip2-base")
TRANSFORMERS = ("dinov2-small", *SIGLIPS)
CHOICES = {
    "backbone": ("resnet18", "resnet50", "resnet101", *TRANSFORMERS, "tiny"),
    "weights": ("hub", "original", "torchvision", "random"),
    "streams": ("real", "imaginary", "six-channel", "dual"),
    "trained": ("none", "blocks-2-4", "all"),
}
_AT_LEAST_ONE = (
    "size",
    "grid",
    "width",
    "attention_width",
    "feedforward",
    "heads",
    "decoder_layers",
    "max_length",
)


@dataclass(frozen=True)
class ModelSettings:
    """The defaults have the shape of paper 1's model, at the size of the `cpu` profile."""

    captioner: str = (
        "transformer"  # or "sat", "fc", "att2in", or a class of your own as "module:object"
    )

    backbone: str = "resnet50"
    weights: str = (
        "hub"  # where the backbone's come from; "original" is torchvision's first, as in paper 1
    )
    size: int = 224  # photos are squashed to size × size
    grid: int = 7  # the backbone's cells are pooled to grid × grid
    streams: str = "dual"  # which of DRPE's two pictures are read, and by how many backbones
    trained: str = "none"  # the part of the backbone that learns
    keep_statistics: bool = (
        False  # its BatchNorms keep their pretrained statistics even where it learns
    )
    fast: bool = False  # a frozen SigLIP works in bfloat16 on a CPU that has it

    width: int = 256  # of word embeddings, the decoder and an LSTM's state
    encoder_width: int = (
        256  # of the transformer's encoder; 0 keeps the features' own width, as paper 1 does
    )
    attention_width: int = 256  # of all heads together
    feedforward: int = 512
    heads: int = 8
    encoder_layers: int = 2
    decoder_layers: int = 2
    pre_norm: bool = True
    tied: bool = True  # the output layer shares the word embeddings
    geometric: bool = False  # the object relation transformer's attention between cells
    by_channel: bool = (
        False  # an attending LSTM standardises each channel of the features, instead of each cell
    )
    word_hints: bool = (
        False  # a transformer also hears which words SigLIP's text half finds in the photo
    )
    dropout: float = 0.1
    cell_dropout: float = (
        0.0  # the share of the grid that a training step leaves out; "fc" reads the mean of all
    )

    max_length: int = 30  # tokens of a caption, the end token included
    length_penalty: float = 0.0  # beams are ranked by log-probability / length ** length_penalty

    def __post_init__(self) -> None:
        for name, kind in ModelSettings.__annotations__.items():
            if not isinstance(getattr(self, name), int | float if kind is float else kind):
                raise UsageError(
                    f"{name} must be of type {kind.__name__}, not {getattr(self, name)!r}"
                )
        check_choices(self, CHOICES)
        for name in _AT_LEAST_ONE:
            if getattr(self, name) < 1:
                raise UsageError(f"{name} is {getattr(self, name)}, and must be at least 1")
        if min(self.encoder_width, self.encoder_layers) < 0:
            raise UsageError("encoder_width and encoder_layers must be at least 0")
        if self.attention_width % self.heads:
            raise UsageError(
                f"an attention_width of {self.attention_width} does not divide by {self.heads} heads"
            )
        if not (0 <= self.dropout < 1 and 0 <= self.cell_dropout < 1):
            raise UsageError("dropout and cell_dropout must be at least 0 and below 1")
        if not self.backbone.startswith("resnet") and self.trained == "blocks-2-4":
            raise UsageError(
                f"only a ResNet has blocks 2 to 4, and the backbone is {self.backbone}"
            )
        if not self.backbone.startswith("resnet") and self.weights in ("torchvision", "original"):
            raise UsageError(
                f"only a ResNet has torchvision's weights, and the backbone is {self.backbone}"
            )
        if self.fast and (
            self.backbone not in SIGLIPS
            or (self.trained, self.weights, self.size) != ("none", "hub", 224)
        ):
            raise UsageError("fast is for a frozen SigLIP from the hub, at a size of 224")
        if self.by_channel and self.captioner not in ("sat", "att2in"):
            raise UsageError(
                f"by_channel is for the captioners sat and att2in, not {self.captioner}"
            )
        if self.word_hints and not (
            self.fast and self.captioner == "transformer" and self.streams == "real"
        ):
            raise UsageError("word_hints is for a transformer on the real stream of a fast SigLIP")
        if self.word_hints and 768 % (self.encoder_width or 768):
            raise UsageError(
                f"word_hints needs an encoder_width that divides 768, not {self.encoder_width}"
            )
        if (
            self.backbone in TRANSFORMERS
            and self.streams == "six-channel"
            and self.trained != "none"
        ):
            raise UsageError(f"{self.backbone} reads six channels only when it is frozen")
