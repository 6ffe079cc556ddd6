"""What a caption names and none of its references does: a person, or something over a face."""

from collections.abc import Sequence

from veilcap.data.vocabulary import words

_PEOPLE = """
    person people man men woman women boy girl child children kid baby babies toddler guy lady
    ladies adult someone teenager family crowd player skier snowboarder surfer skateboarder skater
    rider biker cyclist bicyclist motorcyclist hiker climber batter catcher chef worker officer
    soldier student tourist pedestrian
"""
_COVERS = "mask masked hat sign"


def _with_plurals(names: str) -> set[str]:
    singulars = set(names.split())
    return singulars | {name + "s" for name in singulars}


NAMES = {"person": _with_plurals(_PEOPLE), "cover": _with_plurals(_COVERS)}


def inventions(caption: str, references: Sequence[str]) -> dict[str, bool | None]:
    """Whether the caption invents each kind of thing.

    The answer is None where a reference names one, since there is then none to invent.
    """
    said = set(words(caption))
    true_words = set(words(" ".join(references)))
    answers = {}
    for kind, names in NAMES.items():
        is_there = bool(names & true_words)
        answers[f"invents_{kind}"] = None if is_there else bool(names & said)
    return answers
