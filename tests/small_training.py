"""A tiny training, made ready or cut short, for the tests of several parts."""

import socket

import pytest
import torch

import veilcap
from veilcap.data.vocabulary import Vocabulary
from veilcap.models.checkpoints import build_captioner
from veilcap.training import loop
from veilcap.training.inputs import Images

CPU = torch.device("cpu")


def prepared(row, examples, regions):
    torch.manual_seed(0)
    model = build_captioner(
        row.model, Vocabulary.build((text for e in examples for text in e.captions), 1)
    )
    return model, Images(examples, regions, [row.cipher], row.model.size, 0, CPU)


class Killed(Exception):
    pass


def killed_training(monkeypatch, row, scenes, folder, after):
    """Train, saving at every step, and die just after the given number of saves."""
    saves = iter(range(after, 0, -1))
    real = loop.save_state

    def save_and_die(*arguments):
        real(*arguments)
        if next(saves) == 1:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(loop, "SECONDS_BETWEEN_SAVES", -1)
        patch.setattr(loop, "save_state", save_and_die)
        veilcap.train(row, scenes, folder)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
