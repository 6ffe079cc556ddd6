"""Everything needed to go on with a training run, in one file that is replaced whole."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from veilcap.models.captioner import Captioner
from veilcap.models.checkpoints import learned_state
from veilcap.support.errors import VeilcapError, check_format
from veilcap.support.files import write_bytes

FORMAT = 1


@dataclass
class Progress:
    """`history` has one entry for each finished epoch. The sums are those of the epoch under way."""

    step: int = 0
    seconds: float = 0.0
    measure_sum: float = 0.0
    size_sum: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The later of equals: with one dev photo, every CIDEr is 0."""
        return int(max(reversed(self.history), key=lambda entry: entry["dev_CIDEr"])["epoch"])


def save_state(
    path: Path,
    model: Captioner,
    optimiser: Optimizer,
    average: dict[str, Tensor],
    progress: Progress,
) -> None:
    tensors = {f"model/{name}": tensor for name, tensor in learned_state(model).items()}
    tensors |= {f"average/{name}": tensor for name, tensor in average.items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in moments.items()}
    metadata = {"format": str(FORMAT), "progress": json.dumps(asdict(progress))}
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    write_bytes(path, save(copies, metadata))


def load_state(
    path: Path, model: Captioner, optimiser: Optimizer, average: dict[str, Tensor]
) -> Progress:
    parts: dict[str, dict[str, Tensor]] = {"model": {}, "average": {}, "optimiser": {}}
    try:
        with safe_open(path, "pt") as stored:
            metadata = stored.metadata()
            check_format(path, int(metadata["format"]), FORMAT)
            for key in stored.keys():  # noqa: SIM118 (not a dict)
                part, name = key.split("/", 1)
                parts[part][name] = stored.get_tensor(key).clone()
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise VeilcapError(
            f"{path}: missing or damaged, so training cannot resume ({error})"
        ) from error
    model.load_state_dict(parts["model"], strict=False)
    for name, tensor in average.items():
        tensor.copy_(parts["average"][name])
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    moments: dict[int, dict[str, Tensor]] = {}
    for key, tensor in parts["optimiser"].items():
        index, name = key.split("/")
        if tensor.ndim:  # a fused optimiser needs its moments laid out like the weight, which may be channels-last
            tensor = weights[int(index)].detach().clone().copy_(tensor)
        moments.setdefault(int(index), {})[name] = tensor
    optimiser.load_state_dict(
        {"state": moments, "param_groups": optimiser.state_dict()["param_groups"]}
    )
    return Progress(**json.loads(metadata["progress"]))
