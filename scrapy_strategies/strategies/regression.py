"""Logistic regression that learns from one example at a time."""

from collections.abc import Sequence
from math import pi, tanh
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scrapy_strategies.graph.state import Columns, view

#: An example that was predicted this well teaches nothing.
NEGLIGIBLE_ERROR = 0.002


def logistic(total: float) -> float:
    return (1 + tanh(total / 2)) / 2  # tanh cannot overflow


class Regression:
    """An example is a list of features, each a row of *rows*. Feature 0 stands for none.

    Each weight has a variance, so an error changes the weights of new features most.
    """

    def __init__(self, rows: Columns, name: str, bias: float = 0.0) -> None:
        self.weights = rows.column(name + "_weight", "d")
        #: The precision that examples have added to a weight's first one.
        self.evidence = rows.column(name + "_evidence", "d")
        self._first_precision = rows.column("first_precision", "f")
        self._bias = bias

    def predict(self, features: Sequence[int]) -> float:
        return logistic(self._total(features))

    def predict_many(self, features: NDArray[Any]) -> NDArray[Any]:
        """Like ``predict``, for each column of *features*."""
        # Row by row, the arrays stay small enough for the processor's cache.
        totals = sum(map(view(self.weights).take, features), np.full(features.shape[1], self._bias))
        predictions: NDArray[Any] = (1 + np.tanh(totals / 2)) / 2
        return predictions

    def learn(self, features: Sequence[int], truth: float) -> float:
        """*truth* is from 0 to 1. Return how far it is above the prediction."""
        total = self._total(features)
        error = truth - logistic(total)
        if abs(error) < NEGLIGIBLE_ERROR:
            return error
        weights, evidence, first = self.weights, self.evidence, self._first_precision
        variances = [1 / (first[each] + evidence[each]) for each in features]
        spread = sum(variances)
        # Doubt about the weights moves the prediction towards one half (MacKay, 1992).
        guess = logistic(total / (1 + pi / 8 * spread) ** 0.5)
        slope = guess * (1 - guess)
        step = (truth - guess) / (1 + slope * spread)
        for each, variance in zip(features, variances, strict=True):
            weights[each] += step * variance
            evidence[each] += slope / (1 + slope * (spread - variance))
        return error

    def _total(self, features: Sequence[int]) -> float:
        total: float = sum(map(self.weights.__getitem__, features), self._bias)
        return total
