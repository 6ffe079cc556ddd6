"""The `paper` profile, tiny, on another device than the CPU: a tensor left behind fails here."""

import pytest
import torch
from elsewhere import WrongDevice, second_device
from small_training import Killed

from veilcap.data.sources import Sources
from veilcap.models import checkpoints
from veilcap.studies import attacking
from veilcap.studies.attacking import measure_cell
from veilcap.studies.captioning import RunContext, measure_row
from veilcap.studies.lab import Lab
from veilcap.training import loop, showcase

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
TINY = {
    "corpus": "any[4]",
    "backbone": "tiny",
    "weights": "random",
    "size": 32,
    "grid": 2,
    "min_count": 1,
    "batch": 4,
    "width": 16,
    "attention_width": 16,
    "feedforward": 16,
    "heads": 2,
    "max_length": 5,
    "epochs": 1,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "micro_batch": 2,
}


def tiny(row):
    return row.but(
        **TINY,
        encoder_width=min(row.model.encoder_width, 16),
        start_from=row.start_from and tiny(row.start_from),
    )


@pytest.fixture
def context(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "pick_device", torch.device)
    monkeypatch.setattr(showcase, "CASES", [showcase.ATTENDED])
    with second_device() as device:
        yield RunContext(Sources(scenes), device, 0, tmp_path)


def test_the_second_device_computes_and_refuses_as_a_gpu_does(context):
    there = torch.tensor([1.0, 2.0], device=context.device)
    assert (there * torch.tensor(2.0))[torch.tensor([1])].tolist() == [4]
    assert there[[1, 0]].tolist() == [2, 1]
    with pytest.raises(WrongDevice):
        there + torch.ones(2)
    with pytest.raises(WrongDevice):
        torch.ones(2)[there.long() - 1]
    with pytest.raises((RuntimeError, TypeError)):
        there.numpy()


@pytest.mark.parametrize("name", ["proposed", "partial-aes"])
def test_paper_1_trains_resumes_and_captions(context, monkeypatch, name):
    def die_once(*arguments):
        real(*arguments)
        if arguments[-1].step == 1:
            raise Killed

    real = loop.save_state
    row = tiny(Lab("paper").row("captioning", name)).but(epochs=2)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(loop, "save_state", die_once)
        measure_row(row, context, name)
    record = measure_row(row, context, name)
    assert [epoch["epoch"] for epoch in record["history"]] == [1, 2]
    assert len(record["captions"]) == 4


@pytest.mark.parametrize(
    ("victim", "cell"),
    [
        ("sat", {"goal": "say", "targets": "model"}),
        ("fc-scst", {"goal": "add", "keyword": "ball", "follow": "beam"}),
        ("att-scst", {"goal": "embed", "targets": "model", "keyword": "ball"}),
        ("ort", {"goal": "scramble", "beam": 1}),
        ("ort", {"goal": "hide", "beam": 1}),
        ("sat", {"goal": "say", "targets": "model", "method": "margin", "survive": "sharing"}),
    ],
)
def test_paper_2_trains_a_victim_and_attacks_it(context, monkeypatch, victim, cell):
    lab = Lab("paper")
    trained = tiny(lab.row("victims", f"coco-{victim}"))
    # The scenes' captions are too long to be targets.
    monkeypatch.setattr(attacking, "_target", lambda *_: ("a box", "a box"))
    brief = lab.row("attacks", "coco-add-att-scst-dog-beam").but(
        corpus="any", trained=trained, photos=1, targets_each=1, steps=2, targets="", keyword=""
    )
    if cell["goal"] == "hide":  # a word that this barely trained victim says
        captions = measure_row(trained.but(beam=1), context, victim)["captions"]
        brief = brief.but(keyword=max(captions.values()).split()[0])
    scores = measure_cell(brief.but(**cell), context, victim)["scores"]
    assert scores["count"]
    assert scores["l2"] > 0
