"""Paper 2's four captioners. A self-critical row starts from a likelihood row, so both stages have a record."""

from veilcap.studies.paper1 import PROPOSED
from veilcap.studies.rows import Row

VICTIMS = ("sat", "fc-scst", "att-scst", "ort")
BEFORE = {"fc-scst": "fc", "att-scst": "att", "ort": "ort-likelihood"}  # the row that each one starts from
PAPER_CORPORA = ("coco", "flickr30k")


def rows(profile: str) -> dict[str, Row]:
    """In `paper`, each name has its corpus before it, as in "coco-sat"."""
    plain = Row(regions="none", cipher="clear").but(streams="real", tied=False, max_length=20)
    if profile == "demo":
        brief = PROPOSED["demo"].but(regions="none", cipher="clear", streams="real", epochs=3)
        critical = brief.but(objective="self-critical", start_from=brief, epochs=2, rate=5e-4, backbone_rate=2e-4)
        return {"likelihood": brief, "self-critical": critical, "control": critical.but(objective="likelihood")}
    if profile == "cpu":
        shared = plain.but(backbone="resnet18", average=0.995)
        att = shared.but(captioner="att2in", attention_width=64, dropout=0.2, rate=3e-3)
        lstm = att.but(dropout=0.1, smoothing=0.0, length_penalty=1.0)
        ort = shared.but(geometric=True, tied=True, encoder_layers=1, epochs=4, length_penalty=1.0)
        fc = lstm.but(captioner="fc", dropout=0.25, epochs=7)
        first = {"sat": lstm.but(captioner="sat"), "fc": fc, "att": att, "ort-likelihood": ort}
        epochs = {"fc-scst": 2, "att-scst": 2, "ort": 1}
        return _stages(first, epochs, rate=1.5e-4, warmup=20, average=0.98, temperature=0.5, length_penalty=1.0)
    table: dict[str, Row] = {}
    for corpus in PAPER_CORPORA:
        shared = plain.but(
            corpus=corpus, backbone="resnet101", weights="torchvision", size=448, grid=14, width=512, encoder_width=512,
            attention_width=512, epochs=30, batch=10, rate=5e-4, weight_decay=0.0, smoothing=0.0,
        )  # fmt: skip
        lstm = shared.but(dropout=0.5, schedule="constant", warmup=0, scheduled_sampling=0.25)
        ort = shared.but(
            geometric=True, encoder_layers=6, decoder_layers=6, feedforward=2048, schedule="inverse-root", warmup=10_000
        )
        first = {name: lstm.but(captioner=kind) for name, kind in (("sat", "sat"), ("fc", "fc"), ("att", "att2in"))}
        stages = _stages(
            first | {"ort-likelihood": ort}, {"fc-scst": 20, "att-scst": 20, "ort": 30}, rate=5e-5, warmup=0
        )
        table |= {f"{corpus}-{name}": row for name, row in stages.items()}
    return table


def _stages(first: dict[str, Row], epochs: dict[str, int], **changes: float) -> dict[str, Row]:
    """The likelihood rows, and the self-critical ones that start from them."""
    critical = {"objective": "self-critical", "schedule": "constant", "weight_decay": 0.0, **changes}
    return first | {
        name: first[before].but(start_from=first[before], epochs=epochs[name], **critical)
        for name, before in BEFORE.items()
    }
