"""Who plays: the mix of new players, and the countries that active players play from."""

from collections.abc import Callable, Iterator, Mapping
from typing import Self

from msgspec import Struct

from playcast.models.drift.baseline import BASELINE_DAYS, Baseline, Gauge, Point, Reading
from playcast.models.drift.signal import Family, Topic
from playcast.models.drift.summary import Summary
from playcast.players.texts import text_code

ACTIVE_PREFIX = "active_"
# A country, system or channel is watched once it has had this share of a day's players.
_WATCHED_SHARE = 0.08
_TOLERANCE = 0.05
_LEAST_PLAYERS = 3
_KEPT_VALUES = 40
_LONGEST_VALUE = 60


class Mix(Struct):
    """Some players of one day, and how many had each of the commonest values."""

    day: int
    players: int
    values: dict[str, int]

    @classmethod
    def of(cls, day: int, players: int, values: Mapping[str, int]) -> Self:
        ranked = sorted(values.items(), key=lambda item: (-item[1], item[0]))
        return cls(day, players, dict(ranked[:_KEPT_VALUES]))

    def point(self, key: str) -> Point:
        return Point.of_share(self.day, self.values.get(key, 0), self.players)

    def common(self) -> set[str]:
        least = max(_LEAST_PLAYERS, _WATCHED_SHARE * self.players)
        return {key for key, players in self.values.items() if players >= least}


class Audience(Struct):
    """Recent mixes, from which a value that has just become common gets its past."""

    new: list[Mix] = []
    # By `text_code`, which is all that a player's state keeps of a day's country.
    active: list[Mix] = []
    country_names: dict[str, str] = {}

    def read(self, summary: Summary, baselines: dict[str, Baseline]) -> Iterator[Reading]:
        values = {key: n for key, n in summary.audience.items() if len(key) <= _LONGEST_VALUE}
        for key in sorted(values):
            field, _, name = key.partition(":")
            if field == "country" and name:
                self.country_names.setdefault(str(text_code(name)), name)
        new = Mix.of(summary.day, int(summary.counts["new"]), values)
        countries = {str(code): players for code, players in summary.countries.items()}
        active = Mix.of(summary.day, summary.countries.total(), countries)
        yield from _read(new, self.new, _new_gauge, baselines)
        yield from _read(active, self.active, self._active_gauge, baselines)

    def _active_gauge(self, code: str) -> Gauge | None:
        if (name := self.country_names.get(code)) is None:
            return None
        label = f"the share of active players with country {name}"
        topic = Topic(f"{ACTIVE_PREFIX}country:{name}", Family.AUDIENCE, label, ".0%")
        # The same players come back day after day, and repeat their evidence.
        return Gauge(topic, False, _TOLERANCE, forgiven_errors=1)


def _new_gauge(key: str) -> Gauge:
    field, _, value = key.partition(":")
    label = f"the share of new players with {f'{field} {value}' if value else f'no {field}'}"
    return Gauge(Topic(key, Family.AUDIENCE, label, ".0%"), False, _TOLERANCE)


def _read(
    today: Mix,
    past: list[Mix],
    gauge_of: Callable[[str], Gauge | None],
    baselines: dict[str, Baseline],
) -> Iterator[Reading]:
    """The readings of today, which then joins the past."""
    if today.players < _LEAST_PLAYERS:
        return
    for key in sorted(today.common().union(*(day.common() for day in past))):
        if gauge := gauge_of(key):
            if gauge.topic.name not in baselines:
                baselines[gauge.topic.name] = Baseline([day.point(key) for day in past])
            yield gauge, today.point(key)
    past[:] = [*past[1 - BASELINE_DAYS :], today]
