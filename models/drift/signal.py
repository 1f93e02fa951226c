"""One watched quantity: whether its latest days have moved from what was expected."""

from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct

Layer = Literal["data", "model", "accuracy"]

# The Page-Hinkley test, in standard errors: a day counts for what it has beyond SLACK, and
# THRESHOLD of that raises the alarm. One day at five does, or two at three.
SLACK, THRESHOLD = 1.0, 4.0
MEMORY_DAYS = 28
CALM_DAYS = 3  # in a row, to clear
SETTLE_DAYS = 14


class Family(StrEnum):
    """Signals that one cause tends to move together, in the order that an alert lists them."""

    REJECTS = "rejects"
    AMOUNTS = "amounts"
    EVENT_MIX = "event_mix"
    AUDIENCE = "audience"
    VOLUME = "volume"
    CHURN_ACCURACY = "churn_accuracy"
    LTV_ACCURACY = "ltv_accuracy"
    MODEL_INPUTS = "features_and_scores"

    @property
    def layer(self) -> Layer:
        if self is Family.MODEL_INPUTS:
            return "model"
        return "accuracy" if self in (Family.CHURN_ACCURACY, Family.LTV_ACCURACY) else "data"


class Topic(NamedTuple):
    """What a signal is called, and how its figures are written."""

    name: str
    family: Family
    label: str
    style: str = ",.2f"


class Comparison(NamedTuple):
    """A day's reading against its expectation.

    `deviation`, its standard `error` and the `tolerance` below which it never matters are on
    the scale that is tested. `expected` and `observed` are in the units that people read.
    """

    topic: Topic
    deviation: float
    error: float
    tolerance: float
    expected: float
    observed: float

    @property
    def surprise(self) -> float:
        """The deviation in standard errors, less what the tolerance forgives beyond SLACK."""
        slack = max(SLACK * self.error, self.tolerance)
        excess = abs(self.deviation) - slack
        if excess <= 0:
            return SLACK * self.deviation / slack
        return (SLACK + excess / self.error) * (1 if self.deviation > 0 else -1)

    @property
    def calm(self) -> bool:
        """Stricter than not surprising, so that a signal at its limit does not flap."""
        return abs(self.deviation) < max(1.5 * self.error, self.tolerance / 2)


class Alarm(Struct):
    """A signal's detector. It is stored as its recent inputs, which River replays."""

    surprises: list[tuple[int, float]] = []  # with their days
    read_day: int = 0
    raised_day: int | None = None
    calm_days: int = 0

    @property
    def raised(self) -> bool:
        return self.raised_day is not None

    def update(self, day: int, comparison: Comparison) -> None:
        self.read_day = day
        if self.raised:
            self.calm_days = self.calm_days + 1 if comparison.calm else 0
            if self.calm_days >= CALM_DAYS:
                self.clear()
            return
        self.surprises = [*self.surprises[1 - MEMORY_DAYS :], (day, comparison.surprise)]
        if self.suspect_days() and _shifted([surprise for _, surprise in self.surprises]):
            self.raised_day = day

    def clear(self) -> None:
        self.surprises, self.raised_day, self.calm_days = [], None, 0

    def suspect_days(self) -> list[int]:
        """The unbroken run of latest days that all stray to one side."""
        days: list[int] = []
        for day, surprise in reversed(self.surprises):
            if abs(surprise) <= SLACK or surprise * self.surprises[-1][1] < 0:
                break
            days.insert(0, day)
        return days

    def since_day(self) -> int:
        """The first day of the run that strays at least a third as far as its last."""
        run = self.surprises[-len(self.suspect_days()) :]
        return next(day for day, surprise in run if 3 * abs(surprise) >= abs(run[-1][1]))


def _shifted(surprises: list[float]) -> bool:
    # River takes seconds to import, so it waits until some stretch of days could pass its test.
    if max(_peak(surprises, sign) for sign in (1, -1)) <= THRESHOLD:
        return False
    from river.drift import PageHinkley

    detector = PageHinkley(min_instances=1, delta=SLACK, threshold=THRESHOLD, alpha=1.0)
    # The test measures from the mean of its inputs, and that of a surprise is known to be zero.
    for surprise in [0.0] * (10 * MEMORY_DAYS) + surprises:
        detector.update(surprise)
        if detector.drift_detected:
            return True
    return False


def _peak(surprises: list[float], sign: int) -> float:
    total = 0.0
    for surprise in surprises:
        total = max(0.0, total + sign * surprise - SLACK)
    return total
