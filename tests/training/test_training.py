import json
import subprocess
import sys
from dataclasses import asdict, replace
from functools import partial

import pytest
import torch
from safetensors.torch import load_file
from small_training import free_port, killed_training, prepared

import veilcap
from veilcap.batch.row_files import read_row
from veilcap.data.corpus_regions import corpus_regions
from veilcap.data.readers import load_corpus
from veilcap.data.sources import Sources
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.checkpoints import build_captioner, load_captioner
from veilcap.models.decoding import describe
from veilcap.studies import paper1
from veilcap.studies.attacking import measure_cell
from veilcap.studies.captioning import RunContext
from veilcap.studies.lab import Lab
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning
from veilcap.training import inputs, loop
from veilcap.training.inputs import Images
from veilcap.training.objectives import Likelihood, SelfCritical
from veilcap.training.settings import TrainingSettings

CPU = torch.device("cpu")


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("captioner", ["transformer", "sat", "fc", "att2in"])
def test_one_batch_is_learned_by_heart(scenes, small_row, captioner):
    corpus = load_corpus(scenes)
    examples = [type(e)(e.name, e.path, e.captions[:1]) for e in corpus.train[:3]]
    model, images = prepared(
        small_row.but(captioner=captioner, width=32), examples, corpus_regions(corpus, "none")
    )
    objective = Likelihood(model, examples, small_row.training)
    batch = next(images.batches([[0, 1, 2]]))
    optimiser = torch.optim.Adam(model.parameters(), 6e-3)
    for _ in range(120):
        optimiser.zero_grad()
        objective(batch, [0, 1, 2], 0)[0].backward()
        optimiser.step()
    assert describe(model, batch) == [example.captions[0] for example in examples]


@pytest.mark.filterwarnings("ignore:CIDEr of a single photo")
def test_the_papers_model_trains_at_its_exact_sizes(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "save_state", lambda *_: None)  # it would be 1.6 GB
    row = paper1.rows("paper")["proposed"].but(weights="random", epochs=1, batch=1)
    corpus = load_corpus(scenes)
    model, train = prepared(row, corpus.train[:2], corpus_regions(corpus, "whole"))
    dev = Images(corpus.dev[:1], train.regions, train.views, 256, 0, CPU)
    watched = {
        name: weight.clone()
        for name, weight in model.named_parameters()
        if name.endswith(("network.conv1.weight", "up.weight"))
    }
    shapes = []
    model.encoder.register_forward_hook(
        lambda _, inputs, output: shapes.append((inputs[0].shape, output.shape))
    )
    progress = loop.fit(model, train, dev, row.training, tmp_path)

    assert progress.step == 2
    assert (
        shapes == [((1, 6, 256, 256), (1, 14 * 14, 4096))] * 3
    )  # one pass for a photo's five captions
    assert model.embedding.weight.shape[1] == 300
    assert (
        sorted(tuple(w.shape) for w in watched.values())
        == [(64, 3, 7, 7)] * 2 + [(4096, 300)] * 2 + [(4096, 4096)] * 2
    )
    assert not any(
        torch.equal(model.get_parameter(name), before) for name, before in watched.items()
    )


@pytest.mark.parametrize(
    "after", [3, 5, 6, 8]
)  # inside an epoch, before its dev scores, after them, in the next
def test_a_killed_run_ends_as_an_unbroken_one(scenes, small_row, tmp_path, monkeypatch, after):
    row = small_row.but(dropout=0.2, cell_dropout=0.3, average=0.9)
    unbroken = veilcap.train(row, scenes, tmp_path / "unbroken")
    killed_training(monkeypatch, row, scenes, tmp_path / "killed", after)
    resumed = veilcap.train(row, scenes, tmp_path / "killed")
    assert (resumed["history"], resumed["captions"]) == (unbroken["history"], unbroken["captions"])
    torch.testing.assert_close(
        weights(tmp_path / "killed"), weights(tmp_path / "unbroken"), rtol=0, atol=0
    )


@pytest.mark.parametrize("missing", ["state.safetensors", "model.safetensors", "row.json"])
def test_resuming_with_a_file_missing_is_an_error(
    scenes, small_row, tmp_path, monkeypatch, missing
):
    killed_training(monkeypatch, small_row, scenes, tmp_path, 8)
    (tmp_path / missing).unlink()
    with pytest.raises(VeilcapError, match=missing):
        veilcap.train(small_row, scenes, tmp_path)


def test_resuming_with_other_settings_is_an_error(scenes, small_row, tmp_path, monkeypatch):
    killed_training(monkeypatch, small_row, scenes, tmp_path, 2)
    with pytest.raises(UsageError, match="other settings"):
        veilcap.train(small_row.but(rate=0.1), scenes, tmp_path)


def test_a_captioner_that_ties_two_weights_is_saved(scenes, small_row, tmp_path):
    corpus = load_corpus(scenes)
    row = small_row.but(captioner="fc", epochs=1)
    model, images = prepared(row, corpus.train, corpus_regions(corpus, "none"))
    model.output.weight = model.embedding.weight
    loop.fit(model, images, images, row.training, tmp_path)
    assert torch.equal(weights(tmp_path)["output.weight"], model.embedding.weight.half())


def test_training_stops_when_its_patience_has_run_out(scenes, small_row, tmp_path, monkeypatch):
    ciders = iter([1, 3, 2, 4, 1, 1, 9])
    monkeypatch.setattr(loop, "cider", lambda *_: next(ciders))
    record = veilcap.train(small_row.but(epochs=7, patience=2), scenes, tmp_path)
    assert (len(record["history"]), record["best_epoch"]) == (6, 4)


def test_the_checkpoint_is_the_best_epochs(scenes, small_row, tmp_path, monkeypatch):
    scores = iter([10, 30, 20])
    saved = []
    monkeypatch.setattr(loop, "cider", lambda *_: next(scores))
    real = loop.save_captioner
    monkeypatch.setattr(loop, "save_captioner", lambda *arguments: saved.append(real(*arguments)))
    assert veilcap.train(small_row.but(epochs=3), scenes, tmp_path)["best_epoch"] == 2
    assert len(saved) == 2


@pytest.mark.parametrize("captioner", ["transformer", "att2in"])
def test_the_word_rate_moves_the_word_layers_and_no_other(scenes, small_row, tmp_path, captioner):
    corpus = load_corpus(scenes)
    row = small_row.but(captioner=captioner, epochs=1, rate=0.0, backbone_rate=0.0, word_rate=0.01)
    model, images = prepared(row, corpus.train[:4], corpus_regions(corpus, "none"))
    before = {name: weight.clone() for name, weight in model.named_parameters()}

    loop.Trainer(model, images, row.training, tmp_path, 0).train_epoch(0)

    moved = [name for name, weight in model.named_parameters() if not weight.equal(before[name])]
    assert {name.partition(".")[0] for name in moved} == {"embedding", "output"}


def test_a_word_rate_without_word_layers_is_refused(scenes, small_row, tmp_path):
    corpus = load_corpus(scenes)
    row = small_row.but(captioner="att2in", word_rate=0.01)
    model, images = prepared(row, corpus.train[:4], corpus_regions(corpus, "none"))
    del model.embedding, model.output

    with pytest.raises(UsageError, match="named embedding and output, and Att2in has neither"):
        loop.Trainer(model, images, row.training, tmp_path, 0)


def test_two_processes_and_accumulation_match_one_process(scenes, small_row, tmp_path):
    row = small_row.but(
        batch=31, epochs=3, rate=1e-3, backbone_rate=1e-3
    )  # the last batch leaves one process idle
    alone = veilcap.train(row, scenes, tmp_path / "one")
    (tmp_path / "row.json").write_text(json.dumps(asdict(row.but(micro_batch=6))))
    command = [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        "-m",
        "veilcap",
        "train",
    ]
    command += [tmp_path / "row.json", "--data", scenes, "-o", tmp_path / "two", "--device", "cpu"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *command], check=True, timeout=240
    )
    shared = json.loads((tmp_path / "two" / "record.json").read_text())
    assert shared["hardware"]["processes"] == 2
    assert shared["captions"] == alone["captions"]
    assert [e["loss"] for e in shared["history"]] == pytest.approx(
        [e["loss"] for e in alone["history"]], rel=1e-4
    )


def test_self_critical_training_raises_the_reward(scenes, small_row):
    corpus = load_corpus(scenes)
    model, images = prepared(
        small_row.but(trained="none"), corpus.train[:4], corpus_regions(corpus, "none")
    )
    objective = SelfCritical(model, images.examples, TrainingSettings(samples=16))
    photos = [0, 1, 2, 3]
    features = model.encoder(next(images.batches([photos])))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    rewards = []
    for _ in range(40):
        optimiser.zero_grad()
        loss, reward = objective(features, photos, 0)
        loss.backward()
        optimiser.step()
        rewards.append(reward.item())
    assert sum(rewards[-5:]) > 2 * sum(rewards[:5])


def test_scheduled_sampling_differs_from_teacher_forcing_only_by_its_share(scenes, small_row):
    corpus = load_corpus(scenes)
    model, images = prepared(
        small_row.but(captioner="att2in"), corpus.train[:2], corpus_regions(corpus, "none")
    )
    objective = Likelihood(model, images.examples, TrainingSettings(scheduled_sampling=0.9))
    batch = next(images.batches([[0, 1]]))
    forced, barely, mostly = (
        objective(batch, [0, 1], progress)[0].item() for progress in (0, 1e-12, 1)
    )
    assert barely == pytest.approx(forced, rel=1e-5)
    assert mostly != pytest.approx(forced, rel=1e-5)


@pytest.mark.parametrize(("mode", "moves"), [("frozen", False), ("tuned", True)])
def test_glove_starts_the_embeddings(scenes, small_row, tmp_path, monkeypatch, mode, moves):
    (tmp_path / "vectors.txt").write_text(
        "child " + " ".join(["1", "-1"] * 8) + "\nzebra" + " 1" * 16 + "\n"
    )
    monkeypatch.setenv("VEILCAP_GLOVE", str(tmp_path / "vectors.txt"))
    record = veilcap.train(small_row.but(glove=mode, tied=False), scenes, tmp_path / "run")
    model = load_captioner(tmp_path / "run")
    vector = model.embedding.weight[model.vocabulary.index["child"]]
    assert (len(vector.abs().unique()) > 1) == moves
    assert record["glove_coverage"]["words"] == pytest.approx(1 / len(model.vocabulary))


def test_fine_tuning_starts_from_the_frozen_runs_decoder(scenes, small_row, tmp_path):
    frozen = small_row.but(trained="none")
    veilcap.train(
        frozen.but(start_from=frozen, trained="all", rate=0.0, epochs=1), scenes, tmp_path
    )
    before = weights(next((tmp_path / "earlier").iterdir()))
    after = weights(tmp_path)
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert any(name.startswith("encoder.backbones.1.") for name in after)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "'epochs' meant"),
        ("rate: fast", "rate is 'fast', and must be a finite number"),
        ("- 1", "expected settings"),
        ("epochs: 0", "at least 1"),
        ("clip: .inf", "finite"),
        ("views: [1]", "a list, each item of which is text"),
        ("encoder_layers: -1", "at least 0"),
        ("base: [a]", "which is no row"),
        ("epochs: 1\nepochs: 2", "'epochs' stands twice"),
    ],
)
def test_a_wrong_settings_file_is_named(scenes, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UsageError, match=f"mine.yaml: .*{message}"):
        veilcap.train(tmp_path / "mine.yaml", scenes, tmp_path / "run")


def test_the_paper_profiles_victims_are_trained_and_attacked_on_mscoco(shared_data, tmp_path):
    table = Lab("paper").rows_of("victims")
    smaller = {"backbone": "resnet50", "weights": "hub", "epochs": 1, "min_count": 1}
    row = table["coco-att-scst"].but(**smaller, start_from=table["coco-att"].but(**smaller))
    record = veilcap.train(row, shared_data / "coco", tmp_path, profile="paper")
    assert len(record["captions"]) == record["data"]["sizes"]["test"]
    assert record["history"][0]["reward"] > 0
    cell = Lab("paper").row("attacks", "coco-add-att-scst-dog-beam")
    cell = replace(
        cell, victim=str(tmp_path), trained=None, photos=1, attack=replace(cell.attack, steps=2)
    )
    cell = replace(cell, keyword="door")  # these few captions have no dog
    context = RunContext(Sources(shared_data / "coco"), torch.device("cpu"), 0, tmp_path)
    (photo,) = measure_cell(cell, context, "add")["photos"]
    assert photo["steps"] == 2 and photo["l2"] > 0


def test_of_equal_epochs_the_last_is_kept(scenes, small_row, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "cider", lambda *_: 0.0)
    assert veilcap.train(small_row, scenes, tmp_path)["best_epoch"] == 2


def test_a_start_that_failed_does_not_block_its_folder(scenes, small_row, tmp_path):
    with pytest.raises(UsageError, match="lower min_count"):
        veilcap.train(small_row.but(min_count=10_000), scenes, tmp_path)
    assert veilcap.train(small_row, scenes, tmp_path)["captions"]
    (tmp_path / "row.json").write_text("{")
    with pytest.raises(VeilcapError, match=r"row\.json: damaged"):
        veilcap.train(small_row, scenes, tmp_path)


def test_a_users_own_config_is_never_replaced(scenes, small_row, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(VeilcapError, match="would replace"):
        veilcap.train(small_row, scenes, tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_a_settings_file_starts_from_a_row_on_its_own_corpus(tmp_path):
    (tmp_path / "mine.yaml").write_text("base: original\nstart_from: original\nrate: 1e-4")
    row = read_row(tmp_path / "mine.yaml", paper1.rows("cpu"))
    assert (row.corpus, row.start_from.corpus, row.training.rate) == ("any", "any", 1e-4)


def test_workers_started_by_spawn_read_the_same_images(scenes, monkeypatch):
    corpus = load_corpus(scenes)
    monkeypatch.setattr(
        inputs, "DataLoader", partial(inputs.DataLoader, multiprocessing_context="spawn")
    )
    images = Images(corpus.dev, corpus_regions(corpus, "faces"), ["drpe"], 32, 0, CPU, workers=1)
    (spawned,) = images.batches([[0, 1, 2]])
    monkeypatch.undo()
    assert torch.equal(spawned, next(replace(images, workers=0).batches([[0, 1, 2]])))


def test_another_seed_gets_another_record_name(scenes, small_row, tmp_path, monkeypatch):
    monkeypatch.setattr(Lab, "known", {("captioning", "mine-seed1"): small_row})
    records = [
        veilcap.train(row, scenes, tmp_path / str(n), seed=2)
        for n, row in enumerate(["mine-seed1", small_row])
    ]
    assert [(record["row"], record["seed"]) for record in records] == [
        ("mine-seed3", 3),
        ("own-seed2", 2),
    ]


@pytest.mark.parametrize(("asked", "there"), [(True, True), (True, False), (False, True)])
def test_a_cpu_trains_in_bfloat16_only_if_asked_and_able(
    scenes, small_row, tmp_path, monkeypatch, asked, there
):
    seen = set()
    monkeypatch.setattr("veilcap.training.loop.has_bfloat16", lambda: there)

    def note(module, given, output):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((torch.is_grad_enabled(), output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        veilcap.train(small_row.but(epochs=1, cpu_bfloat16=asked), scenes, tmp_path)
    precision = "bfloat16" if asked and there else "float32"
    assert seen == {(True, getattr(torch, precision)), (False, torch.float32)}
    assert json.loads((tmp_path / "record.json").read_text())["precision"] == precision


def test_a_backbone_waits_for_the_decoder_and_then_learns(scenes, small_row, tmp_path):
    def backbone(**changes):
        folder = tmp_path / str(changes["epochs"])
        veilcap.train(small_row.but(average=0.0, **changes), scenes, folder)
        return weights(folder)["encoder.backbones.0.network.0.weight"]

    first = (
        build_captioner(small_row.model, Vocabulary([]))
        .encoder.backbone(0)
        .network[0]
        .weight.half()
    )
    assert torch.equal(backbone(frozen_epochs=1, epochs=1), first)
    assert not torch.equal(backbone(frozen_epochs=1, epochs=3), first)


def test_an_epoch_in_which_the_backbone_waits_gives_no_time_left(
    scenes, small_row, tmp_path, monkeypatch
):
    lines = []
    monkeypatch.setattr(loop.log, "info", lambda layout, *values: lines.append(layout % values))
    veilcap.train(small_row.but(frozen_epochs=1, epochs=2), scenes, tmp_path)
    waited, learned = (line for line in lines if line.startswith("epoch") and "dev CIDEr" in line)
    assert "left" not in waited and learned.endswith(", 00:00 left")


def test_a_mirrored_view_hides_the_mirrored_region(scenes):
    examples = load_corpus(scenes).dev[:1]
    images = Images(
        examples, {examples[0].name: [(0, 0.25, 0.25, 1)]}, ["black", "black-mirrored"], 32, 0, CPU
    )
    plain, mirrored = (next(images.batches([[0]], epoch)) for epoch in (0, 1))
    assert torch.equal(mirrored, plain.flip(3)) and not torch.equal(mirrored, plain)


def test_training_warns_when_many_captions_are_cut(scenes, small_row, tmp_path):
    with pytest.warns(VeilcapWarning, match=r"160 of 160 .* cut to 2 words, as max_length is 3"):
        veilcap.train(small_row.but(max_length=3, epochs=1), scenes, tmp_path)
