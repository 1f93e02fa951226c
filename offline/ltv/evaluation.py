"""Measures a finished LTV model on a log, as a promotion check does."""

from typing import NamedTuple

from playcast.models.ltv import FINAL_DAY, LtvModel, LtvPrediction
from playcast.models.ltv_scorers import Floats
from playcast.offline.history import History
from playcast.offline.ltv import measures
from playcast.offline.ltv.cohorts import read_cohorts
from playcast.players.settings import FeatureSettings


class LtvFigures(NamedTuple):
    """Lower is better for `nrmse` and `deviance`, higher for `gini` and `hit_rate`."""

    players: int
    payers: int
    total_ratio: float
    gini: float
    nrmse: float
    # The share of payers in the top quarter of players.
    hit_rate: float
    # The share of payers inside their 80% interval.
    coverage: float
    deviance: float

    @classmethod
    def of(cls, actual: Floats, prediction: LtvPrediction) -> "LtvFigures":
        future = prediction.future
        return cls(
            len(actual),
            int((actual > 0).sum()),
            measures.total_ratio(actual, future),
            measures.gini(actual, future),
            measures.nrmse(actual, future),
            measures.hit_rate(actual, future),
            measures.coverage(actual, prediction.low, prediction.high),
            measures.deviance(actual, future),
        )


def evaluate_ltv(
    model: LtvModel, history: History, settings: FeatureSettings, since_day: int | None = None
) -> LtvFigures | None:
    """Day-7 figures for installs from `since_day` on whose whole horizon is in the log.

    None where none of them paid.
    """
    cohorts = read_cohorts(history, settings, model.horizon_days, (FINAL_DAY,))
    cohorts = cohorts.take(cohorts.labels.mature & (cohorts.install_day >= (since_day or 0)))
    if not cohorts.labels.payers:
        return None
    players = cohorts.by_day[FINAL_DAY]
    prediction = model.predict(FINAL_DAY, players.features, players.profiles.tolist())
    return LtvFigures.of(cohorts.labels.final, prediction)
