"""The monitor, fed from the steps of a run that holds the whole game in one process."""

from playcast.models.drift.monitor import Monitor
from playcast.models.drift.summary import Summary, summarize
from playcast.models.model import Model
from playcast.models.step import Step
from playcast.players.calendar import NO_DAY, Calendar


class Watch:
    def __init__(self, model: Model, calendar: Calendar) -> None:
        self.monitor = Monitor()
        # The whole game's summary of the last day that had a close.
        self.latest = Summary(NO_DAY)
        self._model, self._calendar = model, calendar
        self._parts: list[Summary] = []

    def follow(self, day: int, step: Step) -> list[bytes]:
        """Take in a step of this day. Returns the alerts of earlier days, which are now whole."""
        alerts = self.finish(day - 1)
        if step.closed:
            self._parts.append(summarize(step.closed, self._model))
        return alerts

    def finish(self, day: int) -> list[bytes]:
        """The alerts of the days up to this one, whose steps have all been followed."""
        parts = []
        if self._parts and self._parts[0].day <= day:
            self.latest = sum(self._parts[1:], self._parts[0])
            parts, self._parts = [self.latest], []
        return self.monitor.advance(day, parts, self._model, self._calendar)
