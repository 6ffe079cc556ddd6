"""One photo's attack: its goal, its course and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from veilcap.attacks.goals import Goal
from veilcap.attacks.victim_interface import Victim

Loss = Callable[[Tensor, Goal, Victim], Tensor]  # of one photo's log-probabilities (T, V)


@dataclass
class Attempt:
    """`pixels` (H, W, 3) is the result, or the last try if the goal was missed.

    `losses` and `said` have the loss and the victim's caption at each step. `on_floats`, which
    only the paper's method has, is the caption of the result before it is rounded to 8 bits.
    """

    goal: Goal
    pixels: np.ndarray = field(repr=False)
    steps: int = 0
    losses: list[float] = field(default_factory=list, repr=False)
    said: list[str] = field(default_factory=list, repr=False)
    on_floats: str | None = None
