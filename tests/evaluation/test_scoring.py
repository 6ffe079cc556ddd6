import gzip
import json
import os
import random
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

import veilcap
from veilcap.evaluation import java
from veilcap.evaluation.captions import cider, score_captions
from veilcap.evaluation.counts import METRICS
from veilcap.evaluation.intervals import aggregate, bootstrap, paired, wilson
from veilcap.evaluation.reward import CiderReward
from veilcap.support.errors import UsageError, VeilcapError, VeilcapWarning

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
needs_shell = pytest.mark.skipif(os.name == "nt", reason="stands in for Java with a shell script")
WORDS = ["a", "the", "on", "dog", "dogs", "runs", "running", "sofa", "couch", "red", "kitty"]


def sentences(photos, seed=0):
    rng = random.Random(seed)

    def sentence():
        return " ".join(rng.choices(WORDS, k=rng.randint(2, 9)))

    references = {f"{n}.jpg": [sentence() for _ in range(rng.randint(1, 5))] for n in range(photos)}
    return {
        name: texts[0] if rng.random() < 0.3 else sentence() for name, texts in references.items()
    }, references


def plain(photos, seed=0):
    return score_captions(*sentences(photos, seed), use_java=False)


@pytest.fixture
def quick_meteor(tmp_path, monkeypatch):
    """The real METEOR with a table of one paraphrase, since its own is slow to load."""
    table = tmp_path / "paraphrases.gz"
    popen = subprocess.Popen
    table.write_bytes(gzip.compress(b"0.5\nkitty\nred\n"))
    for module in (subprocess, java):
        monkeypatch.setattr(
            module, "Popen", lambda c, **k: popen([*c, "-a", table] if "-jar" in c else c, **k)
        )


@pytest.fixture
def no_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@needs_java
def test_scores_of_the_whole_and_of_a_subset_equal_pycocoevalcaps(quick_meteor):
    candidates, references = sentences(40)
    scores = score_captions(candidates, references)
    meteor = Meteor()
    said = {name: [text] for name, text in candidates.items()}
    assert scores.tokeniser == "ptb" and scores.overall == aggregate(
        json.loads(json.dumps(scores.photos))
    )
    assert scores.overall["CIDEr"] == pytest.approx(
        100 * Cider().compute_score(references, said)[0], abs=1e-3
    )
    for names in (list(said), list(said)[:7]):
        pair = {name: references[name] for name in names}, {name: said[name] for name in names}
        overall, each = meteor.compute_score(*pair)
        expected = [*Bleu(4).compute_score(*pair)[0], overall, Rouge().compute_score(*pair)[0]]
        ours = aggregate({name: scores.photos[name] for name in names})
        assert [ours[metric] / 100 for metric in METRICS[:6]] == pytest.approx(expected, abs=1e-5)
        assert [scores.photos[name]["METEOR"] / 100 for name in names] == pytest.approx(
            each, abs=1e-5
        )


@needs_java
def test_awkward_captions_in_a_decimal_comma_locale_shift_nothing(quick_meteor, monkeypatch):
    monkeypatch.setenv(
        "JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE -Dfile.encoding=ISO-8859-1"
    )
    awkward = [
        "a\ndog\r\nruns\rfast",
        "a ||| dog|||runs",
        "x\u2028y\x0bz\x85w",
        "<a",
        "b>",
        "",
        "...",
        "un café 🐕",
    ]
    candidates = {str(n): text for n, text in enumerate([*awkward, "The last one.", ""])}
    photos = score_captions(
        candidates, {name: [text, "filler"] for name, text in candidates.items()}
    ).photos
    assert [photo["METEOR"] for photo in photos.values()] == [100] * 5 + [0, 0, 100, 100, 0]


def test_without_java_the_other_metrics_run(no_java):
    with pytest.warns(VeilcapWarning, match="Java is not installed: METEOR is unavailable"):
        scores = score_captions(*sentences(10))
    assert (scores.tokeniser, scores.overall["METEOR"]) == ("words", None)
    assert scores.overall["CIDEr"] == pytest.approx(cider(*sentences(10)), abs=1e-3)
    assert "METEOR" not in bootstrap(scores.photos)


@needs_shell
def test_a_java_that_never_answers_is_ended_with_its_children(tmp_path, monkeypatch):
    (tmp_path / "java").write_text(f"#!/bin/sh\n(sleep 1; touch '{tmp_path}/alive') &\nsleep 60\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(java, "SECONDS_TO_START", 0.2)
    with pytest.warns(VeilcapWarning, match="did not answer"):
        assert score_captions(*sentences(3)).overall["METEOR"] is None
    time.sleep(1.2)
    assert not (tmp_path / "alive").exists()


def test_cider_of_one_photo_explains_its_zero():
    with pytest.warns(VeilcapWarning, match="single photo"):
        assert cider({"a": "a dog"}, {"a": ["a dog"]}) == 0


def test_the_reward_equals_pycocoevalcaps_cider(monkeypatch):
    monkeypatch.setattr("veilcap.evaluation.reward._PHOTOS_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    ids = [2, 3, 4, 5, 256, 65535]
    references = [
        [rng.choice(ids, rng.integers(1, 14)) for _ in range(rng.integers(1, 7))] for _ in range(30)
    ]
    samples = rng.choice([*ids, 9], (30, 3, 10)) * (np.arange(10) < rng.integers(0, 11, (30, 3, 1)))

    def text(tokens):
        return " ".join(str(token) for token in tokens if token)

    truths = {photo: list(map(text, captions)) for photo, captions in enumerate(references)}
    expected = np.transpose(
        [
            Cider().compute_score(truths, {n: [text(samples[n, k])] for n in truths})[1]
            for k in range(3)
        ]
    )
    reward = CiderReward(references)
    batch = [29, 3, 3, 11]
    assert reward(range(30), samples) == pytest.approx(expected)
    assert reward(batch, samples[batch]) == pytest.approx(expected[batch])
    assert reward([0], np.zeros((1, 2, 3), int)).tolist() == [[0, 0]]
    with pytest.raises(UsageError, match="token ids"):
        reward([0], np.array([[[65536]]]))


def test_the_bootstrap_is_seeded_and_as_wide_as_the_standard_error_says():
    scores = plain(300)
    intervals = bootstrap(scores.photos)
    assert (
        intervals
        == bootstrap(dict(reversed(scores.photos.items())))
        != bootstrap(scores.photos, seed=1)
    )
    assert all(low < scores.overall[metric] < high for metric, (low, high) in intervals.items())
    error = np.std([photo["CIDEr"] for photo in scores.photos.values()]) / 300**0.5
    assert np.ptp(intervals["CIDEr"]) == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_pairing_cancels_what_the_runs_share_and_seeds_are_averaged():
    photos = plain(50).photos
    better = {name: photo | {"CIDEr": photo["CIDEr"] + 2} for name, photo in photos.items()}
    assert paired(better, photos)["CIDEr"] == pytest.approx((2, 2, 2))
    assert paired(photos, [better, photos])["CIDEr"] == pytest.approx((-1, -1, -1))
    assert bootstrap([better, photos])["CIDEr"] == pytest.approx(
        np.add(bootstrap(photos)["CIDEr"], 1)
    )
    with pytest.raises(UsageError, match="same photos"):
        paired(photos, plain(49).photos)


def test_wilson():
    assert wilson(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert wilson(0, 50) == pytest.approx((0, 1.96**2 / (50 + 1.96**2)), abs=1e-4)
    assert wilson(50, 50)[1] == 1 and wilson(0, 0) == (0, 1)


@pytest.mark.filterwarnings("ignore:Java is not installed")
def test_score_reads_every_form_of_results_and_references(tmp_path, no_java):
    candidates, references = sentences(6)
    rows = [(name, text) for name, texts in references.items() for text in texts]
    files = {
        "coco_results.json": [
            {"image_id": int(name[0]), "caption": text} for name, text in candidates.items()
        ],
        "ours.json": [
            {"file": f"C:\\out\\{name}", "caption": text} for name, text in candidates.items()
        ],
        "lists.json": references,
        "coco.json": {
            "images": [{"id": int(name[0]), "file_name": name} for name in references],
            "annotations": [{"image_id": int(name[0]), "caption": text} for name, text in rows],
        },
    }
    for name, value in files.items():
        (tmp_path / name).write_text(json.dumps(value))
    (tmp_path / "captions.csv").write_text(
        "image,caption\n" + "".join(f"{name},{text}\n" for name, text in rows)
    )
    expected = veilcap.score(candidates, references)
    assert veilcap.score(tmp_path / "coco_results.json", tmp_path / "coco.json") == expected
    for name in ("lists.json", "coco.json", "captions.csv", ""):
        assert veilcap.score(tmp_path / "ours.json", tmp_path / name) == expected
    with pytest.raises(VeilcapError, match="more than one result"):
        veilcap.score(references, candidates)

    def command(*names):
        call = [sys.executable, "-m", "veilcap", "score", *names, "--json"]
        return subprocess.run(call, cwd=tmp_path, capture_output=True, text=True)

    assert json.loads(command("ours.json", "lists.json").stdout) == expected
    (tmp_path / "others.json").write_text(
        json.dumps({f"1{name}": text for name, text in candidates.items()})
    )
    failed = command("others.json", "lists.json")
    assert (failed.returncode, failed.stdout) == (
        1,
        "",
    ) and "lists.json: no reference for 6" in failed.stderr


@pytest.mark.filterwarnings("ignore:Java is not installed")
def test_a_protected_photo_finds_the_references_of_its_original(no_java):
    references = {"a.jpg": ["a dog"], "b.jpg": ["a cat"], "b.webp": ["a cow"]}
    assert veilcap.score({"out/a.png": "a dog", "b.jpg": "a cat"}, references)["ROUGE_L"] == 100
    with pytest.raises(VeilcapError, match=r"b\.png could be b\.jpg or b\.webp"):
        veilcap.score({"b.png": "a cat"}, references)


@pytest.mark.filterwarnings("ignore:Java is not installed")
@pytest.mark.parametrize(
    ("result", "reference"),
    [
        ("A.JPG", "a.jpg"),
        ("C:\\Out\\É.PNG", "e\u0301.jpg"),
        ("a", "photos/a.jpg"),
        ("a.jpg", "a.jpg#0"),
        (391895, "val2014/COCO_val2014_000000391895.jpg"),
        ("000000391895.jpg", 391895),
    ],
)
def test_a_result_finds_the_only_reference_that_fits(no_java, result, reference):
    results = {result: "<start> a dog <end>", "z.jpg": "a cat"}
    assert (
        veilcap.score(results, {reference: ["a dog"], "z.jpg": ["a cat"], "Z.jpg": ["a cow"]})[
            "ROUGE_L"
        ]
        == 100
    )


@pytest.mark.parametrize("text", ["一只小狗在草地上跑", "ねこがねている", "แมวกินน้ำ"])
def test_sentences_without_spaces_are_pointed_out(text):
    with pytest.warns(VeilcapWarning, match="words need spaces"):
        cider({"a": text, "b": "a cat"}, {"a": [text], "b": ["a cat"]})


@needs_java
def test_the_tokeniser_keeps_every_scripts_marks():
    texts = ["बिल्ली पानी पीती है", "ಬೆಕ್ಕು ಮಲಗಿದೆ", "ឆ្មា ដេក", "می\u200cخوابد گربه", "一只 小狗"]
    assert list(java.tokenise(texts)) == texts


def test_scoring_never_imports_torch():
    code = "import sys, veilcap.commands.score; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@needs_java
def test_the_published_scores_of_coco_caption(shared_data):
    folder = shared_data / "metrics"
    scores = veilcap.score(
        folder / "captions_val2014_fakecap_results.json", folder / "references.json"
    )
    published = json.loads((folder / "expected_scores.json").read_text())
    assert {m: round(scores[m] / 100, 3) for m in METRICS} == {m: published[m] for m in METRICS}
