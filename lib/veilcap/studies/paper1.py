"""The rows of paper 1's tables, and ours beside them. Notebooks 03 to 05 define them."""

from veilcap.studies.lab import Lab
from veilcap.studies.rows import Row


def rows(profile: str) -> dict[str, Row]:
    return Lab(profile).rows_of("captioning")
