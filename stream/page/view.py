"""What the live page shows, as JSON."""

from typing import Any, NamedTuple

from msgspec.structs import asdict

from playcast.models.drift.monitor import Monitor
from playcast.models.model import Model
from playcast.players.calendar import format_day


class Live(NamedTuple):
    """The whole game at this moment."""

    name: str
    model: Model
    monitor: Monitor
    records: int  # read so far; the page derives the rate
    lag: int  # records yet to be read


def view_of(live: Live) -> dict[str, Any]:
    monitor, model = live.monitor, live.model
    served = monitor.churn.days.get(monitor.day)
    return {
        "name": live.name,
        "model": model.name,
        "currency": model.settings.currency,
        "horizon_days": model.ltv.horizon_days if model.ltv else None,
        "records": live.records,
        "lag": live.lag,
        "day": format_day(monitor.day) if monitor.day else None,
        "days": [{**asdict(each), "day": format_day(each.day)} for each in monitor.figures],
        "risk": served.players if served else [],
        "at_risk": [player._asdict() for player in monitor.at_risk],
        "cohorts": [
            {
                "day": format_day(cohort.install_day),
                "players": cohort.players,
                "observed": cohort.observed,
                "future": cohort.future,
                "early_predicted": cohort.early_predicted,
                "early_actual": cohort.early_actual,
            }
            for cohort in monitor.ltv.cohorts
        ],
        "incidents": [
            {
                "signal": incident.changes[0].signal,
                "since": format_day(incident.changes[0].since_day),
                "cleared": format_day(incident.cleared_day) if incident.cleared_day else None,
                "lasting": incident.lasting,
                "message": incident.message,
            }
            for incident in monitor.incidents
        ],
    }
