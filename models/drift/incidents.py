"""From signals to alerts: one incident is one `raised` event and one `cleared` event."""

from typing import Literal, Self

import msgspec
from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field

from playcast.models.drift.audience import ACTIVE_PREFIX
from playcast.models.drift.signal import Comparison, Family, Layer
from playcast.models.outputs import Output
from playcast.players.calendar import format_day

# A weak signal may take this long to follow a strong one of its family.
_FOLLOW_DAYS = 7
_WORDED_CHANGES = 4
_AGAINST = {"data": "the usual", "model": "training's", "accuracy": "a predicted"}


class DriftChange(BaseModel):
    model_config = ConfigDict(defer_build=True)

    signal: str = Field(description="Such as round_events, purchase_amount or country:DE.")
    since: str = Field(description="The first day on which it could be seen.")
    expected: float
    observed: float


class DriftAlert(Output):
    """Something in the data, the features, the scores or their accuracy has moved, or come back."""

    kind: Literal["drift"]
    status: Literal["raised", "cleared"]
    incident: str = Field(description="The same on an alert and on the one that clears it.")
    layer: Layer
    signal: str = Field(description="That of the first change.")
    since: str
    message: str
    changes: list[DriftChange] = Field(description="Every signal that the incident has moved.")


class Change(Struct):
    signal: str
    family: Family
    since_day: int
    expected: float
    observed: float
    words: str

    @classmethod
    def of(cls, comparison: Comparison, since_day: int) -> Self:
        topic, expected, observed = comparison.topic, comparison.expected, comparison.observed
        verb, against = "rose" if comparison.deviation > 0 else "fell", _AGAINST[topic.family.layer]
        words = (
            f"{topic.label} {verb} to {observed:{topic.style}} "
            f"against {against} {expected:{topic.style}}"
        )
        return cls(
            topic.name, topic.family, since_day, round(expected, 4), round(observed, 4), words
        )


class Incident(Struct):
    raised_day: int
    changes: list[Change]
    cleared_day: int | None = None
    # Some signal never came back: its new level has become the normal one, or it is gone.
    lasting: bool = False

    @property
    def message(self) -> str:
        named = self.changes[:_WORDED_CHANGES]
        words = "; ".join(change.words for change in named)
        more = f"; and {len(self.changes) - len(named)} more" if self.changes != named else ""
        return f"Since {format_day(self.changes[0].since_day)}, {words}{more}."

    @property
    def families(self) -> set[Family]:
        return {change.family for change in self.changes}

    @property
    def is_passing_fault(self) -> bool:
        """It began in the data, and none of that has become the normal level."""
        return self.changes[0].family.layer == "data" and not self.lasting

    def is_over(self, raised: set[str]) -> bool:
        """Features remember a fault for weeks after it is mended, which keeps no incident open."""
        return not any(
            change.signal in raised
            for change in self.changes
            if change.family is not Family.MODEL_INPUTS or not self.is_passing_fault
        )

    def explains(self, change: Change, day: int) -> bool:
        """Whether this later change is most likely another sign of the same incident."""
        if change.family is Family.MODEL_INPUTS:
            return True
        if change.family is Family.LTV_ACCURACY:
            return Family.AMOUNTS in self.families
        recent = day - self.raised_day <= _FOLLOW_DAYS or change.family is Family.CHURN_ACCURACY
        return recent and any(
            each.family is change.family and _field(each) == _field(change) for each in self.changes
        )

    def alert(self, model: str, as_of: str) -> bytes:
        first, status = self.changes[0], "raised" if self.cleared_day is None else "cleared"
        incident = f"{format_day(self.raised_day)}:{first.signal}"
        ending = "Taken as the new normal" if self.lasting else "Back to normal"
        changes = [
            {
                "signal": change.signal,
                "since": format_day(change.since_day),
                "expected": change.expected,
                "observed": change.observed,
            }
            for change in self.changes
        ]
        return msgspec.json.encode(
            {
                "id": f"drift:{incident}:{status}",
                "kind": "drift",
                "model": model,
                "as_of": as_of,
                "status": status,
                "incident": incident,
                "layer": first.family.layer,
                "signal": first.signal,
                "since": format_day(first.since_day),
                "message": self.message if status == "raised" else f"{ending}. Was: {self.message}",
                "changes": changes,
            }
        )


def _field(change: Change) -> str:
    """Countries move together, but apart from channels."""
    field = change.signal.removeprefix(ACTIVE_PREFIX).partition(":")[0]
    return field if change.family is Family.AUDIENCE else ""
