"""What to expect of a data signal today, from its own recent normal days."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from playcast.models.drift.signal import SETTLE_DAYS, Alarm, Comparison, Topic

BASELINE_DAYS = 28
MIN_DAYS = 14
MIN_POOLED_DAYS = 7
_TINY = 1e-9


class Point(NamedTuple):
    """A day's mean of `count` values, each of variance `spread`, and the figure shown for it."""

    day: int
    value: float
    spread: float
    size: int
    shown: float

    @classmethod
    def of_share(cls, day: int, part: int, whole: int) -> "Point":
        share = part / whole
        return cls(day, share, share * (1 - share), whole, share)


class Gauge(NamedTuple):
    """How a data signal is judged. A change must pass both tolerances to matter."""

    topic: Topic
    weekly: bool
    tolerance: float = 0.0
    relative_tolerance: float = 0.0
    least_spread: float = _TINY
    forgiven_errors: float = 0.0


Reading = tuple[Gauge, Point]


class Forecast(NamedTuple):
    value: float
    shown: float
    spread: float
    # Of a day's mean beyond its sampling error, and of the forecast itself.
    variance: float


class Baseline(Struct):
    """Normal days, and the later ones that are held apart while they look wrong."""

    normal: list[Point] = []
    held: list[Point] = []

    def compare(self, gauge: Gauge, point: Point) -> Comparison | None:
        if len(self.normal) < (MIN_DAYS if gauge.weekly else MIN_POOLED_DAYS):
            return None
        usual = _weekly(self.normal, point) if gauge.weekly else _pooled(self.normal)
        # A day's own spread counts when it is the wider, so one extreme player proves nothing.
        spread = max(usual.spread, (usual.spread + point.spread) / 2, gauge.least_spread)
        error = math.sqrt(spread / point.size + usual.variance)
        tolerance = max(gauge.tolerance, gauge.relative_tolerance * abs(usual.value))
        tolerance += gauge.forgiven_errors * error
        return Comparison(
            gauge.topic, point.value - usual.value, error, tolerance, usual.shown, point.shown
        )

    def learn(self, point: Point, alarm: Alarm) -> bool:
        """Take in a judged day. Returns whether a lasting change became the new normal."""
        self.held.append(point)
        if len(self.held) >= SETTLE_DAYS and alarm.raised:
            self.normal, self.held = self.held, []
            return True
        # A long, mild run is the game changing slowly, which the baseline must follow.
        doubted = len(self.held) if alarm.raised else min(len(alarm.suspect_days()), 3)
        accepted = max(0, len(self.held) - doubted)
        self.normal = (self.normal + self.held[:accepted])[-BASELINE_DAYS:]
        self.held = self.held[accepted:]
        return False

    def discard_held(self) -> None:
        self.held = []


def _pooled(points: list[Point]) -> Forecast:
    total = sum(point.size for point in points)
    mean = sum(point.size * point.value for point in points) / total
    shown = sum(point.size * point.shown for point in points) / total
    between = sum(point.size * (point.value - mean) ** 2 for point in points)
    spread = (sum(point.size * point.spread for point in points) + between) / total
    excess = max(0.0, between - (len(points) - 1) * spread) / total
    return Forecast(mean, shown, spread, excess * (1 + 1 / len(points)) + spread / total)


def _weekly(points: list[Point], today: Point) -> Forecast:
    """A level for each weekday plus a trend, which may go on or may have just ended."""
    day, value, spread, size, shown = np.array(points).T
    days = np.append(day, today.day)
    design = np.column_stack([np.eye(7)[days.astype(int) % 7] - 1 / 7, np.ones(len(days))])
    design = np.column_stack([design, (days - day.mean()) / BASELINE_DAYS])
    past, now = design[:-1], design[-1]
    # The small ridge lets a weekday that has no normal day yet be an average one.
    inverse = np.linalg.inv(past.T @ past + 0.01 * np.diag([1.0] * 7 + [0.0, 1.0]))
    fit = inverse @ past.T @ np.column_stack([value, shown])
    residuals = value - past @ fit[:, 0]
    scatter = residuals @ residuals / (len(points) - 8)
    sampling = float(np.mean(spread / size))
    trending = now @ fit
    ended = trending - fit[-1] * (today.day - day[-7:].mean()) / BASELINE_DAYS
    ended[0] += residuals[-7:].mean()
    expected = float(np.clip(today.value, *sorted((trending[0], ended[0]))))
    variance = max(0.0, scatter - sampling) + now @ inverse @ now * max(scatter, sampling)
    usual_shown = max(0.0, float(trending[1] + ended[1]) / 2)
    return Forecast(expected, usual_shown, float(spread.mean()), float(variance))
