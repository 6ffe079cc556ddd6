"""The rows of paper 2's tables, and ours beside them: the victims, and the attacks on them.

The demo shows the records that are published for `cpu`. So a function that gives one table's rows
gives those of `cpu` for the demo too, and `studies` alone says which rows a profile has.
"""

from collections.abc import Mapping
from itertools import product
from typing import Any

from veilcap.attacks.settings import AttackSettings
from veilcap.studies import paper1
from veilcap.studies.loss_timing import LossTiming
from veilcap.studies.rows import Cell, Row
from veilcap.studies.steering import Steerability
from veilcap.studies.study import Study, check_profile

VICTIMS = ("sat", "fc-scst", "att-scst", "ort")
BEST_VICTIMS = ("att-scst", "ort")  # on which the paper runs all of its attacks but the first
TARGETS = ("human", "model")  # who wrote a target sentence: the paper's G and I2C
HIDDEN_WORDS = ("man", "group", "white", "standing")
CORPORA = ("coco", "flickr30k")  # of the `paper` profile

# The row, trained by likelihood, from which each self-critical victim starts.
_FIRST_STAGE = {"fc-scst": "fc", "att-scst": "att", "ort": "ort-likelihood"}
# The self-critical stage of `cpu`, which has only an epoch or two.
_SHORT_STAGE = {"warmup": 20, "average": 0.98, "temperature": 0.5, "length_penalty": 1.0}
# That of the study `steering`, at the rate of the authors' toolkit.
_CRITICAL_STAGE = {"objective": "self-critical", "rate": 5e-5, "word_rate": 0.0, "warmup": 0}
# Twelve times the rate of the other layers. It makes up for a training with far fewer steps.
_WORD_RATE = 6e-3


def studies(profile: str) -> list[Study]:
    if profile == "demo":
        return [
            Study("victims", toy_victims(), live=["likelihood"]),
            Study("attacks", rows(profile), live=["say-samples"]),
        ]
    found = [Study("victims", victims(profile)), Study("attacks", rows(profile))]
    if profile == "cpu":
        found.append(Study("examples", examples()))
        found.append(Study("losses", losses()))
        found.append(Study("steering", steering_curves() | steering_trials()))
    return found


def rows(profile: str) -> dict[str, Cell]:
    """The rows of the study `attacks`, by name."""
    check_profile(profile)
    if profile == "demo":
        brief = AttackSettings("paper", steps=20)
        cell = Cell("samples", victim="ort", targets="model", photos=5, attack=brief)
        return {"say-samples": cell}
    cells: dict[str, Cell] = {}
    for table in (table1, table2, table6, table3, table4, table5, large_attacks):
        cells |= table(profile)
    return cells


def victims(profile: str) -> dict[str, Row]:
    """The victims on real photos, and the rows that the self-critical ones start from."""
    if profile == "paper":
        return _full_victims()
    return _small_victims() | _large_victims()


def toy_victims() -> dict[str, Row]:
    """Both stages of training on drawn scenes, and a control that goes on by likelihood."""
    proposed = paper1.rows("demo")["proposed"]
    likelihood = proposed.but(regions="none", cipher="clear", streams="real", epochs=3)
    critical = likelihood.but(
        objective="self-critical", start_from=likelihood, epochs=2, rate=5e-4, backbone_rate=2e-4
    )
    control = critical.but(objective="likelihood")
    return {"likelihood": likelihood, "self-critical": critical, "control": control}


def table1(profile: str) -> dict[str, Cell]:
    """A targeted sentence: each victim, each kind of target, with and without the penalty."""
    cells = {}
    for alpha, targets, victim in product((0, 1), TARGETS, VICTIMS):
        cells[f"say-{victim}-{targets}-alpha{alpha}"] = _on(victim, targets=targets, alpha=alpha)
    # These are ours, to see whether the way of decoding explains a result.
    for targets in TARGETS:
        for suffix, follow in {"beam": "beam", "forced": "target"}.items():
            for victim in BEST_VICTIMS:
                name = f"say-{victim}-{targets}-alpha1-{suffix}"
                cells[name] = _on(victim, targets=targets, follow=follow)
    return _for_profile(cells, profile)


def table2(profile: str) -> dict[str, Cell]:
    """Keyword appearing."""
    return _for_profile(_keyword_cells(), profile)


def table3(profile: str) -> dict[str, Cell]:
    """Targeted embedding: a sentence with a keyword in it."""
    keywords = ("dog", "white", "sitting", "random")
    cells = {}
    for targets, victim, keyword in product(TARGETS, BEST_VICTIMS, keywords):
        name = f"embed-{victim}-{targets}-{keyword}"
        cells[name] = _on(victim, goal="embed", targets=targets, keyword=keyword)
    return _for_profile(cells, profile)


def table4(profile: str) -> dict[str, Cell]:
    """An untargeted sentence, by the ordered loss and by the paper's own."""
    cells = {}
    for suffix, variant in {"ordered": "ordered", "non-order": ""}.items():
        for victim in BEST_VICTIMS:
            cells[f"scramble-{victim}-{suffix}"] = _on(victim, goal="scramble", variant=variant)
    return _for_profile(cells, profile)


def table5(profile: str) -> dict[str, Cell]:
    """Keyword disappearing, with the words that are similar to it and alone."""
    cells = {}
    for keyword, victim in product(HIDDEN_WORDS, BEST_VICTIMS):
        cell = _on(victim, goal="hide", keyword=keyword)
        cells[f"hide-{victim}-{keyword}"] = cell
        cells[f"hide-{victim}-{keyword}-alone"] = cell.but(variant="alone")
    return _for_profile(cells, profile)


def table6(profile: str) -> dict[str, Cell]:
    """Each row of Table 2, and below it the same with Show-and-Fool's loss."""
    cells = {}
    for name, cell in sorted(_keyword_cells().items()):
        cells[name] = cell
        cells[f"{name}-show-and-fool"] = cell.but(variant="show-and-fool")
    return _for_profile(cells, profile)


def large_attacks(profile: str) -> dict[str, Cell]:
    """Against the two large victims of `cpu`, rows for which the paper has a number on MSCOCO."""
    if profile == "paper":
        return {}
    cells = _large_attacks_on("att-scst-large") | _large_attacks_on("ort-large")
    return _for_profile(cells, profile)


def examples() -> dict[str, Cell]:
    """The paper's Figure 4, on the sample photos, which we may show."""
    cell = table5("cpu")["hide-ort-man-alone"].but(corpus="samples")
    return {f"example-{word}": cell.but(keyword=word) for word in ("man", "white", "standing")}


def losses() -> dict[str, LossTiming]:
    """The time of the two keyword losses, for three sizes of vocabulary."""
    return {f"losses-{words}": LossTiming(words=words) for words in (2_500, 12_000, 50_000)}


def steering_curves() -> dict[str, Steerability]:
    """The steerability of a large LSTM and a large transformer, at each snapshot."""
    points = {}
    for label, row in _long_runs().items():
        for epoch in row.training.snapshots:
            points[f"curve-{label}-{epoch}"] = Steerability("coco-sample", "none", row, epoch)
    return points


def steering_trials() -> dict[str, Steerability]:
    """What else moves it? Each trial changes one thing in the authors' LSTM, on a small grid."""
    authors = _authors_recipes()["att"].but(size=224, grid=7, epochs=20, snapshots=[20])
    critical = authors.but(**_CRITICAL_STAGE, start_from=authors, epochs=3, snapshots=[3])
    changed = {
        "authors": authors,
        "dropped-cells": authors.but(cell_dropout=0.75),
        "standardised": authors.but(standardise=True, by_channel=True),
        "averaged": authors.but(weight_decay=0.05, average=0.995),
        "small-batches": authors.but(batch=16),  # four times the steps, in as many passes
        "fast-words": authors.but(word_rate=_WORD_RATE),
        "self-critical": critical,
    }
    trials = {}
    for change, row in changed.items():
        trials[f"trial-att-{change}"] = Steerability(trained=row, epoch=row.training.epochs)
    return trials


def _clear_row() -> Row:
    """A captioner of clear photos, with one frozen encoder."""
    return Row(regions="none", cipher="clear").but(streams="real", tied=False, max_length=20)


def _wide_row() -> Row:
    """The same with the paper's grid and width."""
    return _clear_row().but(
        size=448,
        grid=14,
        width=512,
        encoder_width=512,
        attention_width=512,
        weights="original",
        weight_decay=0.0,
        smoothing=0.0,
    )


def _self_critical(
    first_stage: Mapping[str, Row], epochs: Mapping[str, int], **changes: Any
) -> dict[str, Row]:
    """The second stage of each victim that `epochs` names."""
    second_stage = {}
    for name, count in epochs.items():
        start = first_stage[_FIRST_STAGE[name]]
        second_stage[name] = start.but(
            start_from=start,
            objective="self-critical",
            epochs=count,
            schedule="constant",
            weight_decay=0.0,
            **changes,
        )
    return second_stage


def _small_victims() -> dict[str, Row]:
    """The four on a ResNet-18, trained on Flickr8k for a few epochs."""
    shared = _clear_row().but(backbone="resnet18", average=0.995)
    att = shared.but(captioner="att2in", attention_width=64, dropout=0.2, rate=3e-3)
    lstm = att.but(dropout=0.1, smoothing=0.0, length_penalty=1.0)
    ort = shared.but(geometric=True, tied=True, encoder_layers=1, epochs=4, length_penalty=1.0)
    first_stage = {
        "sat": lstm.but(captioner="sat"),
        "fc": lstm.but(captioner="fc", dropout=0.25, epochs=7),
        "att": att,
        "ort-likelihood": ort,
    }
    epochs = {"fc-scst": 2, "att-scst": 2, "ort": 1}
    return first_stage | _self_critical(first_stage, epochs, rate=1.5e-4, **_SHORT_STAGE)


def _large_victims() -> dict[str, Row]:
    """The paper's two best, as near to its sizes as two cores allow, and with MSCOCO's words.

    Each is the end of its steering curve, so a longer curve needs new shipped weights.
    """
    runs = _long_runs()
    return {
        "att-large": runs["att-longer"],
        "att-scst-large": runs["att-scst"],
        "ort-large": runs["ort"],
    }


def _authors_recipes() -> dict[str, Row]:
    """The paper's two best, trained by likelihood as the authors' toolkit does it.

    No cell is dropped, no feature standardised, and no weight decayed or averaged. But batches are
    larger, the rate is constant, the LSTM has no scheduled sampling, and the transformer is cut
    down to the 20 MB that a shipped model may take.
    """
    shared = _wide_row().but(
        standardise=False, batch=64, rate=5e-4, schedule="constant", cpu_bfloat16=True
    )
    return {
        "att": shared.but(captioner="att2in", dropout=0.5),
        "ort": shared.but(geometric=True, tied=True, encoder_layers=1),
    }


def _long_runs() -> dict[str, Row]:
    """Those two with MSCOCO's words. Like the authors' transformer, ours is not self-critical.

    By the authors' recipe the LSTM learns too slowly for two cores, so three settings hasten it.
    """
    recipes = _authors_recipes()
    corpus = "coco-sample+flickr8k"
    hastened = recipes["att"].but(
        word_rate=_WORD_RATE, standardise=True, by_channel=True, dropout=0.3
    )
    att = hastened.but(corpus=corpus, epochs=15, snapshots=[2, 5, 10, 15])
    longer = att.but(start_from=att, snapshots=[15])
    critical = att.but(**_CRITICAL_STAGE, start_from=longer, epochs=1, snapshots=[1])
    ort = recipes["ort"].but(corpus=corpus, epochs=10, snapshots=[2, 5, 10])
    return {"att": att, "att-longer": longer, "att-scst": critical, "ort": ort}


def _full_victims() -> dict[str, Row]:
    """The four with all the sizes of the toolkit that the authors used, on both corpora."""
    found: dict[str, Row] = {}
    for corpus in CORPORA:
        shared = _wide_row().but(corpus=corpus, backbone="resnet101")
        shared = shared.but(standardise=False, epochs=30, batch=50, rate=5e-4)
        lstm = shared.but(dropout=0.5, schedule="constant", warmup=0, scheduled_sampling=0.25)
        ort = shared.but(
            geometric=True,
            encoder_layers=6,
            decoder_layers=6,
            feedforward=2048,
            schedule="inverse-root",
            warmup=2_000,
        )
        first_stage = {
            "sat": lstm.but(captioner="sat"),
            "fc": lstm.but(captioner="fc"),
            "att": lstm.but(captioner="att2in"),
            "ort": ort,  # the authors' released one has had no self-critical stage
        }
        epochs = {"fc-scst": 20, "att-scst": 20}
        stages = first_stage | _self_critical(first_stage, epochs, rate=5e-5, warmup=0)
        found |= {f"{corpus}-{name}": row for name, row in stages.items()}
    return found


def _on(victim: str, **changes: Any) -> Cell:
    """The paper's attack on this victim."""
    return Cell(victim=victim, attack=AttackSettings("paper")).but(**changes)


def _keyword_cells() -> dict[str, Cell]:
    cells = {}
    for keyword, victim in product(("dog", "cat"), BEST_VICTIMS):
        cells[f"add-{victim}-{keyword}"] = _on(victim, goal="add", keyword=keyword)
    return cells


def _large_attacks_on(victim: str) -> dict[str, Cell]:
    """Table 1's four rows, Table 2's two, and one each of Tables 4 and 5."""
    cell = _on(victim, corpus="coco-sample")
    say = cell.but(end_token=False)  # as in the authors' code

    cells = {}
    for targets, alpha in product(TARGETS, (1, 0)):
        cells[f"say-{victim}-{targets}-alpha{alpha}"] = say.but(targets=targets, alpha=alpha)
    for keyword in ("cat", "dog"):
        cells[f"add-{victim}-{keyword}"] = cell.but(goal="add", keyword=keyword)
    cells[f"scramble-{victim}-non-order"] = cell.but(goal="scramble")
    cells[f"hide-{victim}-man-alone"] = cell.but(goal="hide", variant="alone", keyword="man")
    return cells


def _for_profile(cells: Mapping[str, Cell], profile: str) -> dict[str, Cell]:
    """Give each cell its victim's row.

    `paper` also repeats each one along the beam, and runs all on both corpora, with the authors'
    loss for a sentence.
    """
    trained = victims(profile)
    if profile != "paper":
        return {name: cell.but(trained=trained[cell.victim]) for name, cell in cells.items()}

    with_beam = dict(cells)
    for name, cell in cells.items():
        if cell.attack.follow == "greedy":
            with_beam[f"{name}-beam"] = cell.but(follow="beam")
    full_size = {}
    for corpus in CORPORA:
        for name, cell in with_beam.items():
            victim = f"{corpus}-{cell.victim}"
            photos = 1000 if _is_printed(cell, corpus) else 100
            full_size[f"{corpus}-{name}"] = cell.but(
                corpus=corpus,
                victim=victim,
                trained=trained[victim],
                end_token=cell.goal != "say",
                photos=photos,
            )
    return full_size


def _is_printed(cell: Cell, corpus: str) -> bool:
    """Whether the paper has a number for this cell. The others are ours, and get fewer photos."""
    follow = cell.attack.follow
    if follow == "target":
        return False
    if cell.goal == "embed":
        return follow == "greedy"
    if cell.goal == "hide":
        return corpus == "coco" and cell.variant == "alone"
    if cell.variant == "show-and-fool":
        return corpus == "coco" and follow == "greedy"
    return True
