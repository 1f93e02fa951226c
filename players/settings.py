"""The settings that features depend on. A model records them, and so does live state."""

from pydantic import BaseModel, ConfigDict, Field

MAX_ACTIONS = 25


class FeatureSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    timezone: str = "UTC"
    currency: str = "USD"
    marks_installs: bool = False
    marks_sessions: bool = False
    actions: tuple[str, ...] = Field(default=(), max_length=MAX_ACTIONS)

    def state_conflict(self, stored: "FeatureSettings") -> str | None:
        """Why state built with `stored` cannot serve these settings, or None where it can.

        State keeps both marked and inferred installs and sessions, so those may differ.
        """
        for name in ("timezone", "currency", "actions"):
            ours, theirs = getattr(self, name), getattr(stored, name)
            if ours != theirs:
                return f"its {name} setting is {ours!r}, but the state was built with {theirs!r}"
        return None
