"""A batch of valid events, laid out for the kernels."""

from dataclasses import dataclass
from enum import IntEnum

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
        rows = self.rows[chosen]
        players, rows["player"] = np.unique(rows["player"], return_inverse=True)
        texts = np.unique(np.concatenate([[0], *(rows[name].ravel() for name in _TEXT_FIELDS)]))
        for name in _TEXT_FIELDS:
            rows[name] = np.searchsorted(texts, rows[name])
        return Events(
            rows,
            [self.players[i] for i in players.tolist()],
            [self.texts[i] for i in texts.tolist()],
        )

    def followed_by(self, other: "Events") -> "Events":
        """These rows and then the other's."""
        rows = other.rows.copy()
        players, player_codes = _joined(self.players, other.players)
        texts, text_codes = _joined(self.texts, other.texts)
        rows["player"] = player_codes[rows["player"]]
        for name in _TEXT_FIELDS:
            rows[name] = text_codes[rows[name]]
        return Events(np.concatenate([self.rows, rows], dtype=EVENT), players, texts)


def _joined(first: list[str], second: list[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The names in either list, and where each of the second's is among them."""
    places = dict(zip(first, range(len(first)), strict=True))
    codes = [places.setdefault(name, len(places)) for name in second]
    return list(places), np.array(codes, np.int32)


_TEXT_FIELDS = ("action", "level_type", "profile")
