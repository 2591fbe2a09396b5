"""Stands in for `paddle.metric`: scores that add up over the batches of an evaluation."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from newir.absent import missing_from
from newir.dygraph import Tensor, ops
from newir.support.errors import require
from newir.tensor.arguments import Name, refuse, stored
from newir.tensor.search import topk as largest

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]
__getattr__ = missing_from(__name__)


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    """The share of rows whose label is among their `k` highest scores. `correct` and `total` receive the counts."""
    scores, classes = largest(input, k)
    share, hits, rows = ops.accuracy(scores, classes, label.astype("int64").reshape([-1, 1]))
    stored(hits, correct)
    stored(rows, total)
    return share


class Metric(abc.ABC):
    """`update(compute(outputs, labels))` takes in a batch, and `accumulate` gives the score since the last `reset`."""

    @abc.abstractmethod
    def reset(self) -> None: ...

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> object: ...

    @abc.abstractmethod
    def accumulate(self) -> object: ...

    @abc.abstractmethod
    def name(self) -> str | list[str]: ...

    def compute(self, *args: Any, **kwargs: Any) -> object:
        return args


class Accuracy(Metric):
    """Top-k accuracy. Results are lists if there are several k."""

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk = topk
        self.maxk = max(topk)
        self._name = name or "acc"
        self.reset()

    def reset(self) -> None:
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def compute(self, pred: Tensor, label: Tensor, *args: object) -> Tensor:
        """For each of a row's highest scores, 1 if it is the label's. Labels are class numbers, or one-hot."""
        if label.ndim < pred.ndim:
            label = label.unsqueeze(-1)
        elif label.shape[-1] != 1:
            label = label.argmax(-1, keepdim=True)
        require(label.shape[:-1] == pred.shape[:-1], f"labels of {label.shape} do not fit scores of {pred.shape}")
        classes = largest(pred, min(self.maxk, pred.shape[-1]))[1]
        hits: Tensor = classes.equal(label.astype(classes.dtype)).astype("float32")
        return hits

    def update(self, correct: ArrayLike, *args: object) -> float | list[float]:
        """Returns the accuracy of this batch alone."""
        rows = np.asarray(correct, np.float64)
        rows = rows.reshape(-1, rows.shape[-1])
        hits = [float(rows[:, :k].sum()) for k in self.topk]
        self.total = [total + more for total, more in zip(self.total, hits)]
        self.count = [count + len(rows) for count in self.count]
        return _one_or_all([_ratio(each, len(rows)) for each in hits])

    def accumulate(self) -> float | list[float]:
        return _one_or_all([_ratio(total, count) for total, count in zip(self.total, self.count)])

    def name(self) -> list[str]:
        return [self._name] if self.maxk == 1 else [f"{self._name}_top{k}" for k in self.topk]


class Precision(Metric):
    """Of the samples that score 0.5 or more, the share that are labelled 1."""

    def __init__(self, name: str = "precision") -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        self.tp = self.fp = 0

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        chances, is_positive = _binary(preds, labels)
        is_chosen = chances >= 0.5
        self.tp += int(np.sum(is_chosen & is_positive))
        self.fp += int(np.sum(is_chosen & ~is_positive))

    def accumulate(self) -> float:
        return _ratio(self.tp, self.tp + self.fp)

    def name(self) -> str:
        return self._name


class Recall(Metric):
    """Of the samples that are labelled 1, the share that score above 0.5."""

    def __init__(self, name: str = "recall") -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        self.tp = self.fn = 0

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        chances, is_positive = _binary(preds, labels)
        is_chosen = chances > 0.5  # Paddle rounds a half down here, and up for precision
        self.tp += int(np.sum(is_chosen & is_positive))
        self.fn += int(np.sum(~is_chosen & is_positive))

    def accumulate(self) -> float:
        return _ratio(self.tp, self.tp + self.fn)

    def name(self) -> str:
        return self._name


class Auc(Metric):
    """The area under the ROC curve, from a histogram of the scores of each class."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        refuse(curve != "ROC", f"the area under a {curve!r} curve")
        self._num_thresholds = num_thresholds
        self._name = name
        self.reset()

    def reset(self) -> None:
        self._positives = np.zeros(self._num_thresholds + 1)
        self._negatives = np.zeros(self._num_thresholds + 1)

    def update(self, preds: ArrayLike, labels: ArrayLike) -> None:
        """`preds` has a row for each sample, with the chances of class 0 and of class 1."""
        rows = np.asarray(preds)
        require(rows.shape[1:] == (2,), f"Auc takes two chances for each sample, got the shape {list(rows.shape)}")
        chances, is_positive = _binary(rows[:, 1], labels)
        bins = (chances * self._num_thresholds).astype(np.int64)
        np.add.at(self._positives, bins[is_positive], 1)
        np.add.at(self._negatives, bins[~is_positive], 1)

    def accumulate(self) -> float:
        """The chance that a positive sample outscores a negative one. A tie counts as half."""
        outscored = np.cumsum(self._negatives) - self._negatives / 2
        pairs = self._positives.sum() * self._negatives.sum()
        return _ratio(float(self._positives @ outscored), float(pairs))

    def name(self) -> str:
        return self._name


def _binary(preds: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each sample's chance of being positive, and whether it is."""
    chances = np.asarray(preds).ravel()
    truth = np.asarray(labels).ravel()
    require(len(chances) == len(truth), f"there are {len(chances)} predictions for {len(truth)} labels")
    require(np.all((chances >= 0) & (chances <= 1)), "predictions must be chances from 0 to 1; apply a sigmoid first")
    require(np.isin(truth, (0, 1)).all(), "labels must be 0 or 1")
    return chances, truth == 1


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _one_or_all(values: list[float]) -> float | list[float]:
    return values[0] if len(values) == 1 else values
