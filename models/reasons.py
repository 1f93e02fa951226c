"""Plain words for what raised a player's risk."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from playcast.players.kernel import kernel

MOST_REASONS = 3
NO_SINGLE_REASON = "resembles earlier players who left"

# Feature patterns, and what to say when a value is below or above that of a player who stays.
# The first match holds. None says nothing, where that side would be no reason to a reader.
_PHRASES: tuple[tuple[str, str | None, str | None], ...] = (
    ("missed_days", None, "has not played for a while"),
)


class Reasons:
    """Turns each feature's contribution to a score into the few phrases that weigh most."""

    def __init__(self, feature_names: Sequence[str], typical: NDArray[np.float32]) -> None:
        sides = [phrases_for(name) for name in feature_names]
        self._phrases = [None, *sorted({phrase for pair in sides for phrase in pair if phrase})]
        self._codes = np.array([[self._phrases.index(p) for p in pair] for pair in sides], np.uint8)
        self._typical = typical

    def top(
        self, features: NDArray[np.float32], contributions: NDArray[np.float32]
    ) -> list[list[str]]:
        chosen = _weightiest(features, contributions, self._typical, self._codes)
        keys, key_of_row = np.unique(chosen.view(np.uint32).ravel(), return_inverse=True)
        worded = [self._words(codes) for codes in keys.view(np.uint8).reshape(-1, 4).tolist()]
        return [worded[key] for key in key_of_row.tolist()]

    def _words(self, codes: list[int]) -> list[str]:
        return [phrase for code in codes if (phrase := self._phrases[code])] or [NO_SINGLE_REASON]


def phrases_for(feature: str) -> tuple[str | None, str | None]:
    """What to say of a low and of a high value of `feature`."""
    for pattern, below, above in _PHRASES:
        if fnmatchcase(feature, pattern):
            return below, above
    return None, None


@kernel
def _weightiest(
    features: NDArray[np.float32],
    contributions: NDArray[np.float32],
    typical: NDArray[np.float32],
    codes: NDArray[np.uint8],
) -> NDArray[np.uint8]:
    """Each row's phrase codes, weightiest first, padded with zeros to four bytes."""
    chosen = np.zeros((len(features), 4), np.uint8)
    weights = np.empty(codes.max() + 1, np.float32)
    for row in range(len(features)):
        weights[:] = 0
        for column in range(len(typical)):
            value = features[row, column]
            if value != typical[column]:
                weights[codes[column, int(value > typical[column])]] += contributions[row, column]
        weights[0] = 0
        for place in range(MOST_REASONS):
            best = np.argmax(weights)
            chosen[row, place] = best
            weights[best] = 0
    return chosen
