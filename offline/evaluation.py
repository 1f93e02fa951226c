"""A saved model's figures on a log's recent labelled days, to weigh it against another model."""

from dataclasses import dataclass

from playcast.models.model import Model
from playcast.offline.churn.evaluation import figures
from playcast.offline.churn.rows import draw_rows, labelled_days
from playcast.offline.history import History
from playcast.offline.ltv.evaluation import LtvFigures, evaluate_ltv
from playcast.players.calendar import format_day

RECENT_DAYS = 28


@dataclass(frozen=True)
class Evaluation:
    """A part is None where the model lacks it or the log has no labels for it.

    `churn` has auc, brier, calibration_error, churn_rate, predicted_rate, rows and players, at day
    closes. `unseen` is False if the model learned from some of those labels, which flatters it.
    """

    churn: dict[str, float | None] | None
    ltv: LtvFigures | None
    unseen: bool


def evaluate(model: Model, history: History, recent_days: int = RECENT_DAYS) -> Evaluation:
    """Every model is judged on the same rows of a given log. Needs no training library."""
    days, churn, ltv, unseen = labelled_days(history)[-recent_days:], None, None, True
    if model.churn and len(days):
        rows = draw_rows(history, model.settings, days)
        churn = figures(model.churn, rows[rows.at_close]) if rows.at_close.any() else None
        unseen = model.training.get("last_day", "") <= format_day(days[0])
    if model.ltv:
        since_day = history.last_day - model.ltv.horizon_days - recent_days + 2
        ltv = evaluate_ltv(model.ltv, history, model.settings, since_day)
    return Evaluation(churn, ltv, unseen)
