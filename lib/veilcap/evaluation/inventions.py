"""What a caption names and none of its references does: a person, or something over a face."""

from collections.abc import Sequence

from veilcap.data.vocabulary import words

_NAMES = {
    "person": """
        person people man men woman women boy girl child children kid baby babies toddler guy lady ladies adult
        someone teenager family crowd player skier snowboarder surfer skateboarder skater rider biker cyclist
        bicyclist motorcyclist hiker climber batter catcher chef worker officer soldier student tourist pedestrian
    """,
    "cover": "mask masked hat sign",
}
NAMES = {
    kind: {name + s for name in names.split() for s in ("", "s")} for kind, names in _NAMES.items()
}


def inventions(caption: str, references: Sequence[str]) -> dict[str, bool | None]:
    """Whether the caption invents each kind. None where a reference names one, so that there is none to invent."""
    said, known = set(words(caption)), set(words(" ".join(references)))
    return {
        f"invents_{kind}": None if names & known else bool(names & said)
        for kind, names in NAMES.items()
    }
