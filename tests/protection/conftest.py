import shlex
import sys

import pytest

from veilcap import cli, keygen
from veilcap.support.progress import log


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keygen("my.key")


@pytest.fixture
def veilcap(monkeypatch, capsys):
    """Run a command in this process, and give its status, output and messages."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["veilcap", *shlex.split(line)])
        monkeypatch.setattr(log, "handlers", [])
        monkeypatch.setattr(log, "propagate", log.propagate)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    return run
