"""Beam search, and the whole `caption` command."""

import json
import shutil
import tempfile
from pathlib import Path

import baselines
import torch
from torch import Tensor

from pairs.timing import BATCH, Inputs, Result, in_turns, run_caption, timed
from veilcap.models.decoding import describe


def beam_search(inputs: Inputs) -> Result:
    model = inputs.model
    with torch.no_grad():
        batches = inputs.images(64).split(BATCH)
        features = torch.cat([model.encoder(batch) for batch in batches])
    ours, baseline = in_turns(
        lambda: describe(model, features, 3),
        lambda: [baselines.beam_search(model, one, 3) for one in features],
        rounds=3,
    )
    same = ours.value == baseline.value
    return Result(ours.seconds, baseline.seconds, same, {"photos": len(features)})


@torch.no_grad()
def caption(inputs: Inputs) -> Result:
    """The command from its start, against its limit: the bare backbone on ready tensors."""
    examples = inputs.corpus.test
    with tempfile.TemporaryDirectory() as folder:
        for number, example in enumerate(examples):
            shutil.copy(example.path, Path(folder, f"{number:06}{example.path.suffix}"))
        ours = run_caption(Path(folder), "default")
    said = [each["caption"] for each in json.loads(ours.printed)]

    model = inputs.model
    backbone = model.encoder.backbone(0)
    images = inputs.images(len(examples))

    def encode(images: Tensor, batch_size: int) -> list[Tensor]:
        return [backbone(batch) for batch in images.split(batch_size)]

    # The backbone gets whichever batch size suits this machine.
    trials = {size: timed(encode, images[:BATCH], size).seconds for size in (2, 4, 8, 16)}
    baseline = timed(encode, images, min(trials, key=trials.get))

    expected = []
    for outputs in torch.cat(baseline.value).split(BATCH):
        expected += describe(model, model.encoder.join([outputs]))
    details = {"photos": len(examples), "peak_megabytes": ours.peak_megabytes}
    return Result(ours.seconds, baseline.seconds, said == expected, details)
