"""From labelled rows to a calibrated model."""

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from playcast.models.churn import ChurnMethod, ChurnModel, Curve
from playcast.offline.churn import calibration
from playcast.offline.churn.calibration import evidence, fit_shift, fit_slope
from playcast.offline.churn.learners import Learned, learn
from playcast.offline.churn.metrics import Flags, log_losses
from playcast.offline.churn.rows import Rows
from playcast.offline.report.content import NotEnoughData
from playcast.players.kernel import Floats

LEAST_PLAYERS = 5  # who left, and who stayed
_VALIDATION_EVERY = 4
# Churn rates wander, so the level of the predictions follows the latest weeks.
_LEVEL_HALF_LIFE_DAYS = 30
_REFERENCE_DAYS = 56


def fit_churn(rows: Rows, names: tuple[str, ...], method: ChurnMethod) -> ChurnModel:
    """Choose, size and calibrate on a quarter of the players, then learn from all of them."""
    check_classes(rows)
    held = set_aside(rows)
    validation = rows[held]
    # OpenMP's waiting threads spin, which on a busy machine is many times slower than one thread.
    with threadpool_limits(1, "openmp"):
        trial = _best(method, rows[~held], validation)
        learned = learn(trial.method, rows, len(trial.trees.roots))
    close, mid_day = _calibrations(learned, rows, _slopes(trial, validation))
    reference = close(learned.trees.predict(_recent_closes(rows).features))
    stayers = rows.features[~rows.label & ~rows.mid_day]
    return ChurnModel(
        learned.method.value,
        names,
        learned.trees,
        close,
        mid_day,
        calibration.percentile_curve(reference),
        calibration.tier_starts(reference),
        np.median(stayers, axis=0),
    )


def check_classes(rows: Rows) -> None:
    """Raise `NotEnoughData` unless some active players left and some stayed."""
    left, stayed = (
        len(np.unique(rows.player[rows.at_close & label])) for label in (rows.label, ~rows.label)
    )
    if min(left, stayed) < LEAST_PLAYERS:
        raise NotEnoughData(
            f"needs at least {LEAST_PLAYERS} players who left and {LEAST_PLAYERS} who came back "
            f"within 14 days, and the log has {left:,} and {stayed:,}"
        )


def set_aside(rows: Rows) -> Flags:
    """The rows of one player in four, with leavers and stayers on both sides."""
    _, player = np.unique(rows.player, return_inverse=True)
    left, stayed = (np.bincount(player, rows.at_close & y) > 0 for y in (rows.label, ~rows.label))
    shuffle = np.random.default_rng(0).random(len(left))
    # Those who did both sit in the middle, so each class is one unbroken run of players.
    place = np.argsort(np.lexsort((shuffle, np.where(stayed, 2 - left, left - 1))))
    return (place % _VALIDATION_EVERY == 0)[player]  # type: ignore[no-any-return]


def _best(method: ChurnMethod, training: Rows, validation: Rows) -> Learned:
    def loss(learned: Learned) -> float:
        return float(
            log_losses(validation.label, expit(learned.log_odds(validation.features))).mean()
        )

    methods = (
        [ChurnMethod.BASELINE, ChurnMethod.BOOSTED] if method == ChurnMethod.AUTO else [method]
    )
    return min((learn(each, training, validation) for each in methods), key=loss)


def _slopes(trial: Learned, validation: Rows) -> list[float]:
    log_odds = trial.log_odds(validation.features)
    return [
        fit_slope(log_odds[part], evidence(validation.label[part], validation.player[part]))
        for part in (~validation.mid_day, validation.mid_day)
    ]


def _calibrations(learned: Learned, rows: Rows, slopes: list[float]) -> list[Curve]:
    """The curves for day closes and for mid-day."""
    mid_day = rows.mid_day
    log_odds = learned.log_odds(rows.features) * np.where(mid_day, slopes[1], slopes[0])
    shifts = [
        fit_shift(log_odds[part], evidence(rows.label[part], rows.player[part]))
        for part in (~mid_day, mid_day)
    ]
    # Mid-day rows are mostly those of a few heavy players, so day closes measure the drift.
    drift = _recent_drift(log_odds + shifts[0], rows)
    return [learned.curve(s, shift + drift) for s, shift in zip(slopes, shifts, strict=True)]


def _recent_drift(log_odds: Floats, rows: Rows) -> float:
    at_close = rows.at_close
    day = rows.day[at_close]
    recency = 0.5 ** ((day.max() - day) / _LEVEL_HALF_LIFE_DAYS)
    recent = evidence(rows.label[at_close], rows.player[at_close], recency)
    return fit_shift(log_odds[at_close], recent)


def _recent_closes(rows: Rows) -> Rows:
    return rows[rows.at_close & (rows.day > rows.day[rows.at_close].max() - _REFERENCE_DAYS)]
