"""The monitor, fed from the steps of a run that holds the whole game in one process."""

from playcast.models.drift.monitor import Monitor
from playcast.models.drift.summary import Summary, summarize
from playcast.models.model import Model
from playcast.models.step import Step
from playcast.players.calendar import Calendar


class Watch:
    def __init__(self, model: Model, calendar: Calendar) -> None:
        self.monitor = Monitor()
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
        alerts = self.monitor.advance(day, self._parts, self._model, self._calendar)
        self._parts = [part for part in self._parts if part.day > day]
        return alerts
