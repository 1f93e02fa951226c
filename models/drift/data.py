"""The first layer: volume, event mix, amounts and rejects, against their own past."""

import math
from collections.abc import Iterator

import numpy as np

from playcast.models.drift.baseline import Gauge, Point, Reading
from playcast.models.drift.counts import MEASURES, TOTAL, UNIT
from playcast.models.drift.signal import Family, Topic
from playcast.models.drift.summary import Summary


def _volume(name: str, label: str, change: float) -> Gauge:
    # Counts are tested as square roots, which halves a relative change.
    return Gauge(Topic(name, Family.VOLUME, label, ",.0f"), True, relative_tolerance=change / 2)


def _rate(name: str, label: str, change: float = 0.1, style: str = ",.2f") -> Gauge:
    topic = Topic(name, Family.EVENT_MIX, f"{label} per active player", style)
    return Gauge(topic, True, relative_tolerance=change)


_VOLUMES = {
    "active": _volume("active_players", "active players", 0.15),
    "new": _volume("new_players", "new players", 0.35),
}
_PRICE = Topic("purchase_amount", Family.AMOUNTS, "the mean purchase amount (price)")
_MEASURES = {
    "rounds": _rate("round_events", "round events"),
    "sessions": _rate("session_events", "session_start events"),
    "purchases": _rate("purchase_events", "purchase events", 0.3, ".3f"),
    "social": _rate("social_events", "social events", 0.25),
    "actions": _rate("action_events", "game-specific actions", 0.2),
    "currency_earned": _rate("currency_earned", "in-game currency earned", 0.25),
    "currency_spent": _rate("currency_spent", "in-game currency spent", 0.25),
    "events": _rate("all_events", "events of all types"),
    "price": Gauge(_PRICE, False, math.log(1.5), least_spread=0.25),
    "score": Gauge(Topic("round_score", Family.EVENT_MIX, "the mean round score"), True, 0.35),
    "win_rate": Gauge(Topic("win_rate", Family.EVENT_MIX, "the win rate", ".0%"), True, 0.06),
}
_REJECTS = Gauge(
    Topic("rejected_events", Family.REJECTS, "the share of events rejected", ".1%"), False, 0.01
)


def read_data(summary: Summary) -> Iterator[Reading]:
    day, counts = summary.day, summary.counts
    for name, gauge in _MEASURES.items():
        players, total, tested, squares = counts["measures"][MEASURES.index(name)].tolist()
        # A lone player has no spread to show that they are unusual.
        if players > 1:
            mean = tested / UNIT / players
            spread = max(0.0, squares / UNIT - players * mean**2) / (players - 1)
            yield gauge, Point(day, mean, spread, players, total / UNIT / players)
    for name, gauge in _VOLUMES.items():
        yield gauge, Point(day, 2 * math.sqrt(counts[name] + 3 / 8), 1.0, 1, float(counts[name]))
    if received := int(counts["rejected"]) + event_count(counts):
        yield _REJECTS, Point.of_share(day, int(counts["rejected"]), received)


def event_count(counts: np.void) -> int:
    return int(counts["measures"][MEASURES.index("events"), TOTAL]) // UNIT
