"""Every study of the course, and the notebook that runs each row."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from types import MappingProxyType

from veilcap.studies import audit, cloaks, paper1, paper2
from veilcap.studies.rows import Job
from veilcap.studies.study import Key, Study

# The rows that each notebook includes, by study. A `*` stands for any text, and a row that a
# profile lacks is passed over. A notebook that is not listed runs no rows.
NOTEBOOK_ROWS = {
    "03_training": {"captioning": "proposed dual-stream"},
    "04_ablations": {
        "captioning": "real-only imaginary-only six-channel proposed"
        " layers-* glove-* tune-* long-* augmented-*",
        "recipe": "*",
        "scoring": "*",
    },
    "05_comparison": {
        "captioning": "original blocked full-aes full-drpe partial-aes baseline proposed *-seed*"
        " real-only people-* flickr8k-only-likelihood flickr8k-only",
        "swap": "*",
        "timing": "*",
    },
    "06_victims": {"victims": "*"},
    "07_attacks": {
        "attacks": "*",
        "examples": "*",
        "losses": "*",
        "steering": "*",
    },
    "08_cloaking": {
        "cloaks": "cloak-*",
        "attacks": "say-ort-model-alpha1 say-ort-model-alpha1-forced"
        " say-ort-human-alpha1 say-ort-human-alpha1-forced",
        "cloak-checks": "*",
        "transfer": "*",
    },
    "09_privacy_audit": {
        "identification": "*",
        "breaks": "*",
        "captioning": "original blocked partial-aes proposed blur-* pixelate-* drpe-fresh"
        " people-partial-aes full-aes",
        "leaks": "*",
        "alone": "*",
        "sent": "*",
    },
    "10_your_own": {
        "captioning": "blocked",
        "attacks": "say-samples say-ort-model-alpha1 coco-say-ort-model-alpha1",
    },
    "13_ordinary_photos": {
        "captioning": "default default-* flickr8k-only-coco",
        "cloaks": "default-*",
    },
}
# The demo runs these captioning rows in other notebooks. Here it only shows them.
ONLY_SHOWN = {
    "04_ablations": ("proposed", "real-only"),
    "05_comparison": ("proposed",),
    "09_privacy_audit": ("proposed", "blocked"),
}


@cache
def studies(profile: str) -> tuple[Study, ...]:
    """The studies of a profile, in the order in which tables list their rows."""
    found = []
    for module in (paper1, paper2, cloaks, audit):
        found += module.studies(profile)
    return tuple(found)


@cache
def rows(profile: str) -> Mapping[Key, Job]:
    """Every row of a profile, by its study and its name."""
    found: dict[Key, Job] = {}
    for study in studies(profile):
        found |= study.in_profile(profile)
    return MappingProxyType(found)


def is_live(profile: str, study: str, name: str) -> bool:
    """Whether the demo would run the row."""
    return any(each.name == study and name in each.live for each in studies(profile))


def matching(profile: str, study: str, patterns: Iterable[str]) -> dict[str, Job]:
    """The rows of a study whose names fit the patterns, in the order of the patterns."""
    found = {}
    for pattern in patterns:
        for (its_study, name), row in rows(profile).items():
            if its_study == study and fnmatchcase(name, pattern):
                found[name] = row
    return found


def rows_of_notebook(stem: str, profile: str) -> list[Key]:
    """The study and name of each row that a course notebook, such as "03_training", runs.

    `lab.include(study, name)` adds one of them to a lab.
    """
    keys = []
    for study, patterns in NOTEBOOK_ROWS.get(stem, {}).items():
        keys += [(study, name) for name in matching(profile, study, patterns.split())]
    if profile == "demo":
        keys = [(study, name) for study, name in keys if name not in ONLY_SHOWN.get(stem, ())]
    return keys
