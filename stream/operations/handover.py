"""Recognises the events that a backfill has counted when they also come through Kafka.

Neither a time nor an offset divides the two: a topic may hold late events that the files lack,
and a feed may be rewound after the backfill. So each loaded event leaves a fingerprint.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from playcast.players.kernel import Ints, kernel
from playcast.stream.connections import execute
from playcast.stream.partitioner import partition_of, positions_by_value
from playcast.stream.store import Store
from playcast.telemetry.events import Events
from playcast.telemetry.frames import to_events

KEPT_DAYS = 30
# Format 1, as its name says: by player, their sorted fingerprints.
KEY_NAME = "handover-1"

# A fingerprint is a hash of the event's second, type and amount, then a hash of its id, then its
# millisecond. An export may lack either of the last two, so zero there agrees with anything.
_FINGERPRINT = np.dtype("<i8")
_MS = (1 << 10) - 1
_ID = (1 << 26) - 1 - _MS
_WHAT = ~(_ID | _MS)


def fingerprints(events: Events) -> list[bytes]:
    """Those of each of `events.players`."""
    prints, player = _fingerprints(events), events.rows["player"]
    data = prints[np.lexsort((prints, player))].tobytes()
    stops = np.cumsum(np.bincount(player)) * _FINGERPRINT.itemsize
    return [data[start:stop] for start, stop in pairwise([0, *stops.tolist()])]


def matched(events: Events, kept: Sequence[bytes]) -> NDArray[np.bool_]:
    """Which events are among the fingerprints `kept` for each of `events.players`.

    A fingerprint accounts for one event and its repeats by id, so twins without ids stay two.
    """
    starts = np.cumsum([0, *map(len, kept)]) // _FINGERPRINT.itemsize
    player = events.rows["player"].astype(np.int64)
    return _match(
        _fingerprints(events), player, np.frombuffer(b"".join(kept), _FINGERPRINT), starts
    )


def without(frame: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """The events of one event frame that the other lacks."""
    if not (frame.height and others.height):
        return frame
    events, known = to_events(frame), to_events(others)
    kept = dict(zip(known.players, fingerprints(known), strict=True))
    return frame.filter(~matched(events, [kept.get(player, b"") for player in events.players]))


async def already_loaded(store: Store, events: Events, backfilled_ms: int) -> NDArray[np.bool_]:
    """Which events were counted by the backfill whose last event was at this time."""
    loaded: NDArray[np.bool_] = events.rows["time_ms"] // 1000 <= backfilled_ms // 1000
    if loaded.any():
        early = events.take(loaded)
        loaded[loaded.copy()] = matched(early, await _read(store, early.players))
    return loaded


def by_shard(player_ids: Sequence[str], shards: int) -> dict[int, list[int]]:
    """The positions of each shard's players."""
    shard = partition_of([player.encode() for player in player_ids], shards)
    return {number: at.tolist() for number, at in positions_by_value(shard).items()}


async def _read(store: Store, player_ids: list[str]) -> list[bytes]:
    places = by_shard(player_ids, store.shards)
    asks = [
        ("HMGET", store.settings.shard_key(shard, KEY_NAME), *(player_ids[i] for i in at))
        for shard, at in places.items()
    ]
    kept = [b""] * len(player_ids)
    for at, replies in zip(places.values(), await execute(store.redis, asks), strict=True):
        for i, reply in zip(at, replies, strict=True):
            kept[i] = reply or b""
    return kept


def _fingerprints(events: Events) -> Ints:
    rows = events.rows
    second, ms = np.divmod(rows["time_ms"], 1000)
    what = np.array([xxh3_64_intdigest(text.encode()) for text in events.texts], np.uint64)
    what = what[rows["action"]]
    for part in (rows["kind"], rows["amount_micros"], second):
        what = (what ^ what >> 32 ^ part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    key = rows["event_key"]
    id_hash = np.where(key, key % (_ID >> 10) + 1, 0).astype(np.int64)
    prints: Ints = what.view(np.int64) & _WHAT | id_hash << 10 | ms
    return prints


@kernel
def _match(prints: Ints, player: Ints, kept: Ints, starts: Ints) -> NDArray[np.bool_]:
    found = np.zeros(len(prints), np.bool_)
    taken_by = np.zeros(len(kept), np.int64)
    for row, own in enumerate(prints):
        start, stop = starts[player[row]], starts[player[row] + 1]
        for at in range(start + np.searchsorted(kept[start:stop], own & _WHAT), stop):
            other = kept[at]
            if (other ^ own) & _WHAT:
                break
            ids_differ = own & _ID != 0 and other & _ID != 0 and (own ^ other) & _ID != 0
            times_differ = own & _MS != 0 and other & _MS != 0 and (own ^ other) & _MS != 0
            is_free = taken_by[at] == 0 or (taken_by[at] == own and own & _ID != 0)
            if is_free and not ids_differ and not times_differ:
                found[row], taken_by[at] = True, own
                break
    return found
