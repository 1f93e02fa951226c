"""A batch of valid events, laid out for the kernels."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import count

import numpy as np
from numpy.typing import NDArray

MICROS = 1_000_000
PROFILE = ("country", "device", "os", "channel", "campaign")


class Kind(IntEnum):
    """Event types, in the order given to events that share a time."""

    INSTALL = 0
    SESSION_START = 1
    ROUND = 2
    PURCHASE = 3
    REFUND = 4
    CURRENCY = 5
    SOCIAL = 6
    AD_REVENUE = 7
    ACTION = 8
    SESSION_END = 9


# Optional numbers: NaN where the event has none, finite otherwise.
MEASURES = (
    "level", "score", "won", "duration_s", "moves", "lives", "cleared", "difficulty", "skill",
    "delta", "balance", "count",
)  # fmt: skip

EVENT = np.dtype(
    [
        ("time_ms", np.int64),
        # Stable 64-bit hash of `event_id`; 0 without one.
        ("event_key", np.uint64),
        # What makes a purchase or refund unique for good; 0 on other events and without any id.
        ("receipt_key", np.uint64),
        # In the game's one reporting currency, and never negative: the kind gives the sign.
        ("amount_micros", np.int64),
        *((name, np.float64) for name in MEASURES),
        ("player", np.int32),
        # Indexes into `Events.texts`. `action` is the lower-case type of a `Kind.ACTION` event.
        ("action", np.int32),
        ("level_type", np.int32),
        ("profile", np.int32, (len(PROFILE),)),
        ("kind", np.uint8),
        # False for what happens without the player: refunds, push receipts, server grants.
        ("play", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Events:
    """Events as `EVENT` rows, with their strings held once beside them.

    `players` has no repeats, and every one of them has a row. `texts[0]` is the empty string.
    """

    rows: NDArray[np.void]
    players: list[str]
    texts: list[str]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: NDArray[np.intp] | NDArray[np.bool_]) -> "Events":
        """The chosen rows, keeping only the players and texts that they use."""
        # Indexing would copy field by field, several times slower.
        rows = self.rows.take(np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen)
        players = _renumber([rows["player"]], np.zeros(len(self.players), np.bool_))
        texts = _renumber([rows[name] for name in _TEXT_FIELDS], np.arange(len(self.texts)) == 0)
        return Events(
            rows,
            [self.players[i] for i in players.tolist()],
            [self.texts[i] for i in texts.tolist()],
        )

    def followed_by(self, *others: "Events") -> "Events":
        """These rows and then those of the others."""
        # As plain bytes, for the same reason as in `take`.
        packed = [events.rows.view(f"V{EVENT.itemsize}") for events in (self, *others)]
        rows = np.concatenate(packed).view(EVENT)
        players, texts = (dict(zip(names, count())) for names in (self.players, self.texts))
        start = len(self)
        for other in others:
            added = rows[start : start + len(other)]
            added["player"] = _places(other.players, players)[added["player"]]
            text_places = _places(other.texts, texts)
            for name in _TEXT_FIELDS:
                added[name] = text_places[added[name]]
            start += len(other)
        return Events(rows, list(players), list(texts))


def _renumber(columns: list[NDArray[np.int32]], used: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Close the gaps that unused codes leave, in place. Returns the old codes that remain."""
    for codes in columns:
        used[codes] = True
    if not used.all():
        renumbered = np.cumsum(used) - 1
        for codes in columns:
            codes[...] = renumbered[codes]
    return np.flatnonzero(used)


def _places(names: list[str], known: dict[str, int]) -> NDArray[np.int32]:
    """Where each name is among the known ones, which gain those that are new."""
    return np.array([known.setdefault(name, len(known)) for name in names], np.int32)


_TEXT_FIELDS = ("action", "level_type", "profile")
