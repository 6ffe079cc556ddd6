"""The linear probe: a logistic regression whose accuracy shows what its inputs give away."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)  # on the squared weights


def guess_test_labels(inputs: Mapping[str, Tensor], labels: Mapping[str, Tensor]) -> Tensor:
    """Fit a probe on "train", choose its penalty on "dev", and give its guesses on "test".

    For each of those splits, the inputs are (photos, features) and the labels (photos,) booleans.
    """
    mean = inputs["train"].mean(0)
    deviation = inputs["train"].std(0) + 1e-6
    standard = {split: (values - mean) / deviation for split, values in inputs.items()}

    def dev_accuracy(probe: nn.Linear) -> float:
        return balanced_accuracy(_guess(probe, standard["dev"]), labels["dev"])

    probes = [_fit(standard["train"], labels["train"], penalty) for penalty in PENALTIES]
    best = max(probes, key=dev_accuracy)
    return _guess(best, standard["test"])


def balanced_accuracy(guesses: Tensor, labels: Tensor) -> float:
    """The mean of the two classes' accuracies, so chance is 0.5 however unequal they are."""
    right = (guesses == labels).float()
    return float((right[labels].mean() + right[~labels].mean()) / 2)


def _fit(inputs: Tensor, labels: Tensor, penalty: float) -> nn.Linear:
    probe = nn.Linear(inputs.shape[1], 1)
    nn.init.zeros_(probe.weight)
    nn.init.zeros_(probe.bias)
    # The two classes weigh the same.
    cross_entropy = nn.BCEWithLogitsLoss(pos_weight=(~labels).sum() / labels.sum())
    optimiser = torch.optim.LBFGS(probe.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        logits = probe(inputs)[:, 0]
        loss = cross_entropy(logits, labels.float()) + penalty * probe.weight.square().sum()
        loss.backward()
        return loss.detach()

    optimiser.step(evaluate)
    return probe


def _guess(probe: nn.Linear, inputs: Tensor) -> Tensor:
    return probe(inputs)[:, 0] > 0
