"""Rank what separates failed runs from good ones.

LightGBM ranks the features on most of the runs. A feature is named only if it then predicts the
held-out runs clearly better than those named before it, so a mere companion of a cause is not.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from otel_agent.reports.errors import ReportError
from otel_agent.reports.figures import percent
from otel_agent.store.features import Feature

MIN_RUNS = 200
MIN_OF_EACH = 30
HELD_OUT = 0.4
CANDIDATES = 6
MIN_Z = 2.33  # standard errors by which the held-out loss must fall
MIN_GAIN = 0.01  # and the share of the loss that this must be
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
    """Its counts are of held-out runs."""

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
class Why:
    runs: int
    failed: int
    held_out: int  # 0 where there are too few runs to try
    factors: list[Factor]


def find_why(failed: list[bool], features: list[Feature], update: Callable[[int, int], Any]) -> Why:
    try:
        import lightgbm  # noqa: F401
        import numpy as np
    except (ImportError, OSError) as error:  # OSError: it cannot load the OpenMP library
        raise ReportError(
            f"--why needs LightGBM ({error}); install it with: pip install lightgbm"
        ) from error
    runs, failures = len(failed), sum(failed)
    if runs < MIN_RUNS or min(failures, runs - failures) < MIN_OF_EACH:
        return Why(runs, failures, 0, [])
    held = np.random.default_rng(0).permutation(runs) < runs * HELD_OUT
    study = _Study(np.array(failed, float), held, [f for f in features if len(set(f.values)) > 1])
    return Why(runs, failures, int(held.sum()), study.factors(update) if study.features else [])


class _Study:
    def __init__(self, failed: Any, held: Any, features: list[Feature]) -> None:
        import numpy as np

        self.failed, self.held, self.features = failed, held, features
        self.levels = [
            [value for value, _ in Counter(feature.values).most_common(MAX_CATEGORIES)]
            for feature in features
        ]
        self.columns = [np.array(self._coded(index), float) for index in range(len(features))]

    def _coded(self, index: int) -> list[Any]:
        feature = self.features[index]
        if feature.shape != "category":
            return feature.values
        codes = {value: code for code, value in enumerate(self.levels[index])}
        return [codes.get(value, MAX_CATEGORIES) for value in feature.values]

    def factors(self, update: Callable[[int, int], Any]) -> list[Factor]:
        _, gains = self._fit(list(range(len(self.features))))
        ranked = [int(index) for index in (-gains).argsort(kind="stable") if gains[index] > 0]
        loss = self._loss(self.failed[~self.held].mean())
        whole = loss.mean()
        kept: list[int] = []
        found = []
        for done, index in enumerate(ranked[:CANDIDATES]):
            update(done + 1, CANDIDATES + 1)
            lower, _ = self._fit([*kept, index])
            fall = loss - lower
            clear = fall.mean() > MIN_Z * fall.std() / len(fall) ** 0.5
            gain = float(fall.mean() / whole)
            if clear and gain >= MIN_GAIN and (factor := self._factor(index, gain)):
                kept.append(index)
                found.append(factor)
                loss = lower
        return found

    def _loss(self, predicted: Any) -> Any:
        import numpy as np

        chance = np.clip(predicted, 1e-6, 1 - 1e-6)
        return -np.log(np.where(self.failed[self.held] > 0, chance, 1 - chance))

    def _fit(self, indices: list[int]) -> tuple[Any, Any]:
        """The loss on each held-out run, and how much each feature helped in training."""
        import lightgbm
        import numpy as np

        table = np.column_stack([self.columns[index] for index in indices])
        shapes = [self.features[index].shape for index in indices]
        data = lightgbm.Dataset(
            table[~self.held],
            self.failed[~self.held],
            categorical_feature=[n for n, shape in enumerate(shapes) if shape == "category"],
        )
        rising = [int(shape == "grows") for shape in shapes]
        model = lightgbm.train(_PARAMETERS | {"monotone_constraints": rising}, data, _TREES)
        predicted = model.predict(table[self.held], num_threads=1)
        return self._loss(predicted), model.feature_importance("gain")

    def _factor(self, index: int, gain: float) -> Factor | None:
        """The one split that best parts the training runs, counted on the others."""
        train = ~self.held
        best = max(
            self._splits(index),
            key=lambda s: _parting(self.failed[train], s[1][train]),
            default=None,
        )
        if best is None:
            return None
        feature, failed, inside = self.features[index], self.failed[self.held], best[1][self.held]
        here, there = failed[inside], failed[~inside]
        if min(len(here), len(there)) < MIN_SIDE or here.mean() <= there.mean():
            return None
        counts = len(here), int(here.sum()), len(there), int(there.sum())
        return Factor(feature.name, feature.words.replace("{}", best[0], 1), *counts, gain)

    def _splits(self, index: int) -> Any:
        """Words for each way to pick some runs, and which it picks."""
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


def _parting(failed: Any, inside: Any) -> float:
    """The log likelihood with one failure rate on each side, where more fail inside."""
    from math import inf, log

    here, there = failed[inside], failed[~inside]
    if min(len(here), len(there)) < MIN_SIDE or here.mean() <= there.mean():
        return -inf
    return sum(
        number * log(number / len(side))
        for side in (here, there)
        for number in (float(side.sum()), float(len(side) - side.sum()))
        if number
    )
