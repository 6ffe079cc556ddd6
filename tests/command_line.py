"""Running a command in the test's own process."""

import sys

import pytest

from veilcap.cli import main


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["veilcap", *map(str, arguments)])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code
