"""Rank what separates failed runs from good ones.

LightGBM ranks the features on most of the runs. A feature is named only if it then predicts the
held-out runs clearly better than those named before it. That leaves out a feature which is merely
correlated with a cause.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, log
from typing import Any

from otel_agent.reports.errors import ReportError
from otel_agent.reports.figures import percent
from otel_agent.store.features import Feature

MIN_RUNS = 200
MIN_OF_EACH = 30
HELD_OUT = 0.4
CANDIDATES = 6
MIN_Z = 2.33  # standard errors by which the held-out loss must fall
MIN_GAIN = 0.01  # the least share of the loss that a feature must remove
MIN_SIDE = 10  # runs on each side of a split
MAX_CATEGORIES = 50
_TREES = 80
_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.15,
    "num_leaves": 4,
    "lambda_l2": 5.0,
    "min_gain_to_split": 4.0,
    "min_data_in_leaf": MIN_SIDE,
    "min_data_per_group": MIN_SIDE,
    "max_cat_to_onehot": MAX_CATEGORIES + 1,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}


@dataclass(frozen=True, slots=True)
class Factor:
    """A feature that goes with failure. The counts are of held-out runs."""

    name: str
    split: str
    runs: int
    failed: int
    other_runs: int
    other_failed: int
    gain: float  # the share of the held-out log loss that it removes

    @property
    def sentence(self) -> str:
        inside, outside = (
            percent(self.failed, self.runs),
            percent(self.other_failed, self.other_runs),
        )
        return f"{self.split}: {inside} fail, against {outside}"


@dataclass(frozen=True, slots=True)
class FailureAnalysis:
    runs: int
    failed: int
    held_out: int  # 0 where there are too few runs to try
    factors: list[Factor]


def find_why(
    failed: list[bool], features: list[Feature], update: Callable[[int, int], Any]
) -> FailureAnalysis:
    try:
        import lightgbm  # noqa: F401
        import numpy as np
    except (ImportError, OSError) as error:  # An OSError means that OpenMP is missing.
        raise ReportError(
            f"--why needs LightGBM ({error}); install it with: pip install lightgbm"
        ) from error
    runs, failures = len(failed), sum(failed)
    if runs < MIN_RUNS or min(failures, runs - failures) < MIN_OF_EACH:
        return FailureAnalysis(runs, failures, 0, [])
    is_held_out = np.random.default_rng(0).permutation(runs) < runs * HELD_OUT
    study = _Ranking(
        np.array(failed, float), is_held_out, [f for f in features if len(set(f.values)) > 1]
    )
    return FailureAnalysis(
        runs, failures, int(is_held_out.sum()), study.factors(update) if study.features else []
    )


class _Ranking:
    def __init__(self, failed: Any, is_held_out: Any, features: list[Feature]) -> None:
        import numpy as np

        self.failed, self.is_held_out, self.features = failed, is_held_out, features
        self.levels = [
            [value for value, _ in Counter(feature.values).most_common(MAX_CATEGORIES)]
            for feature in features
        ]
        self.columns = [np.array(self._encoded(index), float) for index in range(len(features))]

    def _encoded(self, index: int) -> list[Any]:
        feature = self.features[index]
        if feature.shape != "category":
            return feature.values
        codes = {value: code for code, value in enumerate(self.levels[index])}
        return [codes.get(value, MAX_CATEGORIES) for value in feature.values]

    def factors(self, update: Callable[[int, int], Any]) -> list[Factor]:
        _, gains = self._fit(list(range(len(self.features))))
        ranked = [int(index) for index in (-gains).argsort(kind="stable") if gains[index] > 0]
        loss = self._loss(self.failed[~self.is_held_out].mean())
        baseline = loss.mean()
        kept: list[int] = []
        found = []
        for done, index in enumerate(ranked[:CANDIDATES]):
            update(done + 1, CANDIDATES + 1)
            new_loss, _ = self._fit([*kept, index])
            improvement = loss - new_loss
            clear = improvement.mean() > MIN_Z * improvement.std() / len(improvement) ** 0.5
            gain = float(improvement.mean() / baseline)
            if clear and gain >= MIN_GAIN and (factor := self._factor(index, gain)):
                kept.append(index)
                found.append(factor)
                loss = new_loss
        return found

    def _loss(self, predicted: Any) -> Any:
        import numpy as np

        chance = np.clip(predicted, 1e-6, 1 - 1e-6)
        return -np.log(np.where(self.failed[self.is_held_out] > 0, chance, 1 - chance))

    def _fit(self, indices: list[int]) -> tuple[Any, Any]:
        """The loss on each held-out run, and how much each feature helped in training."""
        import lightgbm
        import numpy as np

        table = np.column_stack([self.columns[index] for index in indices])
        shapes = [self.features[index].shape for index in indices]
        data = lightgbm.Dataset(
            table[~self.is_held_out],
            self.failed[~self.is_held_out],
            categorical_feature=[n for n, shape in enumerate(shapes) if shape == "category"],
        )
        rising = [int(shape == "grows") for shape in shapes]
        model = lightgbm.train(_PARAMETERS | {"monotone_constraints": rising}, data, _TREES)
        predicted = model.predict(table[self.is_held_out], num_threads=1)
        return self._loss(predicted), model.feature_importance("gain")

    def _factor(self, index: int, gain: float) -> Factor | None:
        """Choose the best split on the training runs, and count it on the held-out runs."""
        train = ~self.is_held_out
        best = max(
            self._splits(index),
            key=lambda s: _split_score(self.failed[train], s[1][train]),
            default=None,
        )
        if best is None:
            return None
        feature, failed, inside = (
            self.features[index],
            self.failed[self.is_held_out],
            best[1][self.is_held_out],
        )
        matching, others = failed[inside], failed[~inside]
        if min(len(matching), len(others)) < MIN_SIDE or matching.mean() <= others.mean():
            return None
        counts = len(matching), int(matching.sum()), len(others), int(others.sum())
        return Factor(feature.name, feature.words.replace("{}", best[0], 1), *counts, gain)

    def _splits(self, index: int) -> Any:
        """Yield each possible split as its description and a mask of the runs that it selects."""
        feature, column = self.features[index], self.columns[index]
        if feature.shape == "category":
            for code, value in enumerate(self.levels[index]):
                yield value or "(none)", column == code
            return
        for bound in sorted({int(float(f"{value:.2g}")) for value in set(feature.values)}):
            figure = f"{bound / 1000:g}k" if bound >= 1000 else str(bound)
            yield f"over {figure}", column > bound
            if feature.shape == "number":
                yield f"at most {figure}", column <= bound


def _split_score(failed: Any, inside: Any) -> float:
    """The log likelihood of a split, or minus infinity unless the selected runs fail more."""
    matching, others = failed[inside], failed[~inside]
    if min(len(matching), len(others)) < MIN_SIDE or matching.mean() <= others.mean():
        return -inf
    return sum(
        number * log(number / len(side))
        for side in (matching, others)
        for number in (float(side.sum()), float(len(side) - side.sum()))
        if number
    )
