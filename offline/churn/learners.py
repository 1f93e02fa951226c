"""The kinds of tree model that `train` can serve."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from playcast.models.churn import ChurnMethod, Curve
from playcast.models.trees import Trees
from playcast.offline.churn.calibration import MOST_LOG_ODDS
from playcast.offline.churn.rows import MISSED_DAYS, Rows
from playcast.offline.export import export_trees
from playcast.players.kernel import Features, Floats, Ints

# Serving pays for every tree and level, about a microsecond a row for these.
MOST_TREES = 150
_BOOSTED = {"max_depth": 4, "learning_rate": 0.08, "max_features": 0.3, "max_bins": 63}
_FOREST_ROWS = 20_000  # for each tree
_CURVE_POINTS = 921


@dataclass(frozen=True)
class Learned:
    """Trees whose score is log-odds or, where they vote, a probability."""

    method: ChurnMethod
    trees: Trees

    @property
    def votes(self) -> bool:
        return self.method in (ChurnMethod.FOREST, ChurnMethod.TREE)

    def log_odds(self, features: Features) -> Floats:
        scores = self.trees.predict(features)
        unbounded = logit(np.clip(scores, 0, 1)) if self.votes else scores
        return np.clip(unbounded, -MOST_LOG_ODDS, MOST_LOG_ODDS)

    def curve(self, slope: float, shift: float) -> Curve:
        """From the trees' score to a probability, given a line through the log-odds."""
        log_odds = np.linspace(-MOST_LOG_ODDS, MOST_LOG_ODDS, _CURVE_POINTS)
        calibrated = np.clip(slope * log_odds + shift, -MOST_LOG_ODDS, MOST_LOG_ODDS)
        return Curve(expit(log_odds) if self.votes else log_odds, expit(calibrated))


def learn(method: ChurnMethod, rows: Rows, size: Rows | int) -> Learned:
    """Fit `method`. Boosting takes a number of trees, or validation rows to stop early on."""
    if method is ChurnMethod.BASELINE:
        columns = np.array([MISSED_DAYS])
    else:
        varies = (rows.features != rows.features[0]).any(axis=0)
        columns = np.union1d(np.flatnonzero(varies), [MISSED_DAYS])
    estimator = estimator_for(method, len(rows))
    options = {}
    if isinstance(estimator, HistGradientBoostingClassifier):
        if isinstance(size, Rows):
            estimator.set_params(early_stopping=True)
            options = {"X_val": size.features[:, columns], "y_val": size.label}
        else:
            estimator.set_params(max_iter=size)
    estimator.fit(rows.features[:, columns], rows.label, **options)
    return Learned(method, _widened(export_trees(estimator), columns, rows.features.shape[1]))


def estimator_for(method: ChurnMethod, rows: int) -> Any:
    # A player has a dozen rows or more, so a leaf needs many rows to hold several players.
    leaf = int(np.clip(rows // 200, 10, 500))
    common = {"min_samples_leaf": leaf, "random_state": 0}
    boosting = {"max_iter": MOST_TREES, "early_stopping": False, "l2_regularization": 10.0}
    match method:
        case ChurnMethod.FOREST:
            drawn = min(rows, _FOREST_ROWS)
            return RandomForestClassifier(
                500, max_depth=12, min_samples_leaf=20, max_samples=drawn, n_jobs=-1, random_state=0
            )
        case ChurnMethod.TREE:
            return DecisionTreeClassifier(max_leaf_nodes=17, **common)
        case ChurnMethod.BASELINE:
            return HistGradientBoostingClassifier(
                max_depth=4, learning_rate=0.3, monotonic_cst=[1], tol=1e-4, **boosting, **common
            )
        case _:
            return HistGradientBoostingClassifier(**_BOOSTED, **boosting, **common)


def _widened(trees: Trees, columns: Ints, width: int) -> Trees:
    """Trees fitted on some columns, made to read whole rows."""
    trees.nodes["feature"] = columns[trees.nodes["feature"]]
    return replace(trees, width=width)
