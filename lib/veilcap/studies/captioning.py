"""Training and testing one row of a captioning table."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from filelock import FileLock

from veilcap.data.glove import read_glove
from veilcap.data.scenes import is_drawn
from veilcap.data.sources import Sources
from veilcap.data.vocabulary import MARKS, Vocabulary, words
from veilcap.evaluation.captions import Scores, score_captions
from veilcap.evaluation.inventions import inventions
from veilcap.models.captioner import Captioner
from veilcap.models.checkpoints import (
    CONFIG,
    SHIPPED,
    WEIGHTS,
    build_captioner,
    learned_state,
    load_captioner,
    read_config,
    shipped_names,
)
from veilcap.studies.records import Record
from veilcap.studies.rows import Job, Row, plain
from veilcap.studies.store import digest, mismatch
from veilcap.support.errors import UsageError, VeilcapError
from veilcap.support.files import make_folder, read_json, write_json
from veilcap.support.machine import peak_megabytes
from veilcap.support.plugins import code_digest
from veilcap.support.progress import track
from veilcap.training import processes
from veilcap.training.inputs import Features, Images
from veilcap.training.loop import STATE, caption_all, fit, in_bfloat16
from veilcap.training.showcase import showcase

RECORD = "record.json"  # what `train` leaves beside the checkpoint
NOTE, SUMMARY = "row.json", "training.json"  # written when training starts, and when it has ended


@dataclass(frozen=True)
class Bench:
    """What a row is measured with. Checkpoints go under `folder`."""

    sources: Sources
    device: torch.device
    seed: int
    folder: Path
    rerun: bool = False

    def identity(self, row: Job) -> Record:
        """All that decides a row's result."""
        data = self.sources.describe(row.corpus, row.regions)
        if getattr(row, "glove", "none") != "none":
            data["glove"] = {
                "name": self.sources.glove().name,
                "bytes": self.sources.glove().stat().st_size,
            }
        code = {name: code_digest(name) for name in row.own_code()}
        return {
            "settings": plain(row),
            "seed": self.seed,
            "data": data,
            "revision": row.revision,
            "own_code": code,
        }

    def training_identity(self, row: Row) -> Record:
        """With `trained_on`, a digest of the data without the test split, so that mending that keeps the training."""
        identity, seen = self.identity(row), replace(self.sources.corpus(row.corpus), test=())
        regions = self.sources.regions(row.corpus, row.regions)
        boxes = [regions[example.name] for example in (*seen.train, *seen.dev)]
        return identity | {
            "trained_on": digest([seen.fingerprint, boxes, identity["data"].get("glove")])
        }

    def inputs(self, row: Row, model: Captioner, split: str) -> Images | Features:
        examples, regions = (
            self.sources.corpus(row.corpus).splits[split],
            self.sources.regions(row.corpus, row.regions),
        )
        views, each = (row.ciphers, row.views_each) if split == "train" else ((row.cipher,), 1)
        images = Images(examples, regions, views, row.model.size, self.seed, self.device, each)
        return Features(images, model) if model.encoder.frozen else images

    def checkpoint(self, row: Row, name: str) -> Path:
        """The folder of the row's own training run. Rows that differ only in name share one."""
        identity = self.training_identity(row)
        for note in sorted(self.folder.glob(f"*/{NOTE}")):
            if not mismatch(read_json(note), identity):
                return note.parent
        return self.folder / f"{name}-{digest(identity)}"

    def trained(self, row: Row, name: str) -> Path:
        """A checkpoint of the row: the shipped one if it was trained just so, and otherwise one trained now."""
        if row.test_only and row.start_from:
            return self.trained(row.start_from, "start")
        identity = self.identity(row)
        for folder in (SHIPPED / shipped for shipped in shipped_names()):
            if not mismatch(read_config(folder)["origin"], identity):
                return folder
        folder = self.checkpoint(row, name)
        train_row(row, replace(self, rerun=False), folder)
        return folder


def train_row(row: Row, bench: Bench, folder: Path) -> Record:
    """Train in `folder`, going on from wherever an earlier call stopped, and return the summary of the training."""
    make_folder(folder)
    with FileLock(folder / f".lock{processes.rank()}"):
        _check_folder(folder, bench.training_identity(row), bench.rerun)
        if (folder / SUMMARY).exists():
            return read_json(folder / SUMMARY)
        _try_photos(row, bench)
        if row.start_from:  # whether it fits, before it is trained
            first_model(row, bench, untrained=True)
        model, summary = first_model(row, bench)
        train, dev = (bench.inputs(row, model, split) for split in ("train", "dev"))
        progress = fit(model, train, dev, row.training, folder, bench.seed, bench.identity(row))
        features = sum(inputs.seconds() for inputs in (train, dev) if isinstance(inputs, Features))
        summary |= {
            "parameters": sum(
                weight.numel() for weight in model.parameters() if weight.requires_grad
            ),
            "vocabulary": len(model.vocabulary),
            "precision": "bfloat16" if in_bfloat16(bench.device, row.training) else "float32",
            "history": progress.history,
            "best_epoch": progress.best_epoch,
            "timings": {"features": round(features, 1), "training": round(progress.seconds, 1)},
        }
        if processes.rank() == 0:
            write_json(folder / SUMMARY, summary)
            (folder / STATE).unlink()
        processes.gather(None)
        return summary


def measure_row(row: Row, bench: Bench, name: str, folder: Path | None = None) -> Record:
    """Train, then score the checkpoint as it was saved on the test split. The result is the row's part of a record."""
    folder = bench.trained(row, name) if row.test_only else folder or bench.checkpoint(row, name)
    summary: Record = {"timings": {}} if row.test_only else train_row(row, bench, folder)
    model = load_captioner(folder, bench.device)
    test = bench.inputs(row, model, "test")
    started, references = (
        time.monotonic(),
        {example.name: example.captions for example in test.examples},
    )
    captions = caption_all(model, test, row.training.beam)
    use_java = not is_drawn(
        bench.sources.corpus(row.corpus)
    )  # METEOR would take longer than their training
    scores, regions = (
        score_captions(captions, references, use_java),
        bench.sources.regions(row.corpus, row.regions),
    )
    timings = summary["timings"] | {
        "testing": round(
            time.monotonic() - started + (test.seconds() if isinstance(test, Features) else 0), 1
        )
    }
    record = {
        "seconds": round(sum(timings.values()), 1),
        "scores": scores.overall,
        "tokeniser": scores.tokeniser,
    }

    def by_photo(scored: Scores, said: dict[str, str]) -> dict[str, Record]:
        return {
            photo: own | inventions(said[photo], references[photo])
            for photo, own in scored.photos.items()
        }

    if row.views:  # a model for protected and clear photos alike
        clear = caption_all(
            model, bench.inputs(replace(row, cipher="clear"), model, "test"), row.training.beam
        )
        on_clear = score_captions(clear, references, use_java)
        summary["clear"] = {
            "scores": on_clear.overall,
            "captions": clear,
            "photos": by_photo(on_clear, clear),
        }
    return record | {
        "encoder": "frozen" if model.encoder.frozen else f"trained ({row.model.trained})",
        "distinct": len(set(captions.values())) / len(captions),
        **summary,
        "timings": timings,
        "showcase": showcase(
            model, row.cipher, row.regions == "whole", bench.seed, row.training.beam
        ),
        "captions": captions,
        "photos": {
            photo: own | {"has_region": bool(regions[photo])}
            for photo, own in by_photo(scores, captions).items()
        },
    }


def time_captioning(checkpoint: Path, images: Images, beam: int) -> tuple[float, float | None]:
    """Seconds and peak megabytes. It is here so that a new process, whose peak is its own, can import it."""
    model, started = load_captioner(checkpoint, images.device), time.perf_counter()
    caption_all(model, images, beam)
    seconds, on_gpu = time.perf_counter() - started, images.device.type == "cuda"
    return seconds, torch.cuda.max_memory_allocated(
        images.device
    ) / 1e6 if on_gpu else peak_megabytes()


def _check_folder(folder: Path, identity: Record, rerun: bool) -> None:
    """A folder is empty, or holds a run of this row. Anything else is an error, never a silent restart."""
    note, started = folder / NOTE, any(folder.glob("*.safetensors"))
    if not note.exists() and (
        started or any((folder / name).exists() for name in (CONFIG, SUMMARY, RECORD))
    ):
        raise VeilcapError(
            f"{folder}: has no {NOTE}, and files that training would replace; use another folder"
        )
    if started and (other := mismatch(read_json(note), identity)):
        raise UsageError(f"{folder}: holds a run with {other}; delete it or use another folder")
    if started and not (folder / STATE).exists() and not (folder / SUMMARY).exists():
        raise VeilcapError(
            f"{folder}: {STATE} is missing, so training cannot resume; delete it or use another folder"
        )
    if not started and (folder / SUMMARY).exists():
        raise VeilcapError(f"{folder}: its {WEIGHTS} is missing; delete the folder or use another")
    restart = rerun and (folder / SUMMARY).exists()
    processes.gather(None)
    if processes.rank() == 0:
        for path in [folder / SUMMARY, *folder.glob("*.safetensors")] if restart else ():
            path.unlink()
        write_json(note, identity)
    processes.gather(None)


def _try_photos(row: Row, bench: Bench) -> None:
    """Read and encrypt each photo that training would meet only late. A frozen encoder reads train and dev first."""
    corpus, regions = (
        bench.sources.corpus(row.corpus),
        bench.sources.regions(row.corpus, row.regions),
    )
    late = [*corpus.test, *(() if row.model.trained == "none" else (*corpus.dev, *corpus.train))]
    images = Images(late, regions, (row.cipher,), row.model.size, bench.seed, bench.device)
    for _ in track(
        images.batches([[photo] for photo in range(len(late))]), "checking photos", len(late)
    ):
        pass


def first_model(row: Row, bench: Bench, untrained: bool = False) -> tuple[Captioner, Record]:
    """The model that training starts with. `untrained` does not train the row that it starts from, for a check."""
    texts = [
        text for example in bench.sources.corpus(row.corpus).train for text in example.captions
    ]
    earlier = None
    if row.start_from and untrained:
        earlier = first_model(row.start_from, bench, untrained)[0].cpu()
    elif row.start_from:
        earlier = load_captioner(bench.trained(row.start_from, "start"), "cpu")
    torch.manual_seed(bench.seed)
    vocabulary = Vocabulary.build(texts, row.min_count)
    if earlier:
        added = [
            word for word in vocabulary.words if row.new_words and word not in earlier.vocabulary
        ]
        vocabulary = Vocabulary([*earlier.vocabulary.words[len(MARKS) :], *added])
    if len(vocabulary) == len(MARKS):
        raise UsageError(
            f"no word is in the training captions {row.min_count} times: lower min_count"
        )
    model = build_captioner(row.model, vocabulary)
    summary = (
        {"glove_coverage": _load_glove(model, bench.sources.glove(), row.glove, texts)}
        if row.glove != "none"
        else {}
    )
    if earlier:
        state, own = learned_state(earlier), learned_state(model)
        for name in state.keys() & own.keys():  # the new words keep their first weights
            if (
                state[name].shape[:1] == (len(earlier.vocabulary),)
                and own[name].shape[1:] == state[name].shape[1:]
            ):
                state[name] = torch.cat([state[name], own[name][len(earlier.vocabulary) :]])
        if misfit := [
            name for name in state if name not in own or own[name].shape != state[name].shape
        ]:
            raise UsageError(
                f"start_from is another model than this row's: {misfit[0]} does not fit"
            )
        model.load_state_dict(state, strict=False)
    if (
        (hints := getattr(model, "hints", None))
        and not untrained
        and not hints.vectors.any(1).all()
    ):
        hints.read(vocabulary, row.model.backbone)
    return model.to(bench.device), summary


def _load_glove(model: Captioner, path: Path, mode: str, texts: list[str]) -> dict[str, float]:
    """Start the embeddings from GloVe, at the scale that they had. A word that it lacks keeps its random vector."""
    vectors, found = read_glove(path, model.vocabulary.words)
    weight = model.get_parameter("embedding.weight")
    if vectors.shape[1] != weight.shape[1] or not found.any():
        raise UsageError(
            f"{path}: has {found.sum()} of our words, {vectors.shape[1]} wide; the model's width is {weight.shape[1]}"
        )
    with torch.no_grad():
        weight[torch.from_numpy(found)] = (
            torch.from_numpy(vectors[found] / vectors[found].std()) * weight.std()
        )
    weight.requires_grad_(mode == "tuned")
    counts = Counter(word for text in texts for word in words(text))
    covered = sum(
        counts[word] for word, there in zip(model.vocabulary.words, found, strict=True) if there
    )
    return {"words": float(found.mean()), "tokens": covered / counts.total()}
