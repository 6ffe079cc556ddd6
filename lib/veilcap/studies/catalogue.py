"""Every study of the course, in the order in which tables list their rows."""

from importlib import import_module

from veilcap.studies.study import Study

MODULES = ("paper1", "paper2", "cloaks", "audit")


def studies(profile: str) -> list[Study]:
    found = []
    for name in MODULES:
        try:
            found += import_module(f"veilcap.studies.{name}").studies(profile)
        except (ModuleNotFoundError, AttributeError):
            continue
    return found
