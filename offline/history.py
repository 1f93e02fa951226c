"""A game's log, sorted, without repeats, and split by player so that any size fits in memory."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from playcast.offline.spill import Spill
from playcast.players.calendar import Calendar, format_day
from playcast.players.fold_batch import group_by_player
from playcast.players.kernel import Ints
from playcast.players.settings import FeatureSettings
from playcast.telemetry.errors import PlaycastError
from playcast.telemetry.events import Events, Kind
from playcast.telemetry.frames import to_events

Result = TypeVar("Result")

MEMORY_EVENTS = 4_000_000  # more than this go to disk
_DISK_SHARDS = 64
_SHARD_EVENTS = 500_000  # in memory
_THREADS = min(4, os.cpu_count() or 1)
# A source marks installs or sessions if at least this share of its players has such an event.
_MARKED_SHARE = {Kind.INSTALL: 0.01, Kind.SESSION_START: 0.25}
_STRAY_GAP_DAYS = 60
_MOST_STRAYS = 10


@dataclass
class _Census:
    players: int = 0
    marked: Counter[Kind] = field(default_factory=Counter)
    traffic: Counter[int] = field(default_factory=Counter)
    events: Counter[int] = field(default_factory=Counter)  # by day

    def add(self, other: "_Census") -> None:
        self.players += other.players
        self.marked += other.marked
        self.traffic += other.traffic
        self.events += other.events


class _Shard(NamedTuple):
    frame: pl.DataFrame  # in the order read
    kept: Ints  # the frame's rows that `events` holds
    events: Events


class History:
    def __init__(
        self, shards: list[_Shard] | Spill, census: _Census, timezone: str, as_of_day: int | None
    ) -> None:
        self._shards, self._census = shards, census
        self.player_count = census.players
        self.event_count = census.events.total()
        self.traffic = dict(census.traffic)
        self.first_day = min(census.events)
        self.last_day = as_of_day or _last_day(census.events)
        self.stray_events = sum(n for day, n in census.events.items() if day > self.last_day)
        self.calendar = Calendar(timezone, self.traffic, self.last_day)
        self.marks_installs, self.marks_sessions = (
            census.marked[kind] >= share * census.players for kind, share in _MARKED_SHARE.items()
        )

    @classmethod
    def load(
        cls, frames: Iterable[pl.DataFrame], timezone: str = "UTC", as_of_day: int | None = None
    ) -> Self:
        """Read event frames in any order. With `as_of_day`, the log ends at that day's close."""
        calendar, census = Calendar(timezone), _Census()
        if as_of_day is not None:
            known = pl.col("time_ms") <= calendar.close_ms(as_of_day)
            frames = (frame.filter(known) for frame in frames)
        parts = _split_by_player(frames)
        if isinstance(parts, Spill):
            for counted in _in_threads(lambda n: _tidy_on_disk(parts, n, calendar), parts.buckets):
                census.add(counted)
            return cls(parts, census, timezone, as_of_day)
        if not parts:
            until = f" on or before {format_day(as_of_day)}" if as_of_day else ""
            raise PlaycastError(f"the log has no events{until}")
        shards = _in_threads(_tidy, parts)
        for counted in _in_threads(lambda shard: _count(shard.events, calendar), shards):
            census.add(counted)
        return cls(shards, census, timezone, as_of_day)

    def settings(self, currency: str = "USD") -> FeatureSettings:
        """What the log itself says of how its features are computed."""
        return FeatureSettings(
            timezone=self.calendar.timezone,
            currency=currency,
            marks_installs=self.marks_installs,
            marks_sessions=self.marks_sessions,
        )

    def shards(self) -> Iterator[Events]:
        """Whole players, sorted by player and then by time. Always in the same order."""
        return map(self._events, self._numbers())

    def map(self, work: Callable[[Events], Result]) -> list[Result]:
        """The result for each of `shards()`, worked on in several threads."""
        return _in_threads(lambda number: work(self._events(number)), self._numbers())

    def frames_by_time(self) -> Iterator[pl.DataFrame]:
        """Event frames of whole days, sorted by time."""
        if not isinstance(self._shards, Spill):
            frames = [shard.frame[np.sort(shard.kept)] for shard in self._shards]
            yield pl.concat(frames).sort("time_ms", maintain_order=True)
            return
        days = sorted(self._census.events)
        before = np.cumsum([0, *(self._census.events[day] for day in days[:-1])])
        bucket_of_day = np.zeros(days[-1] + 1, np.int64)
        bucket_of_day[days] = before // (MEMORY_EVENTS // 2)
        by_time = Spill()
        for frame in map(self._shards.read, self._shards.buckets):
            buckets = bucket_of_day[self.calendar.day_of(frame["time_ms"].to_numpy())]
            by_time.scatter(frame, pl.Series(buckets))
        for bucket in by_time.buckets:
            yield by_time.read(bucket).sort("time_ms", maintain_order=True)

    def _numbers(self) -> list[int]:
        shards = self._shards
        return shards.buckets if isinstance(shards, Spill) else list(range(len(shards)))

    def _events(self, number: int) -> Events:
        if isinstance(self._shards, Spill):
            return _with_players_in_order(to_events(self._shards.read(number)))
        return self._shards[number].events


def _in_threads(work: Callable[..., Result], items: Iterable[object]) -> list[Result]:
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(work, items))


def _split_by_player(frames: Iterable[pl.DataFrame]) -> list[pl.DataFrame] | Spill:
    held: list[pl.DataFrame] = []
    spill, size = None, 0
    for frame in frames:
        held.append(frame)
        size += frame.height
        if size > MEMORY_EVENTS:
            spill = spill or Spill()
            spill.scatter(pl.concat(held), _shard_of(_DISK_SHARDS))
            held, size = [], 0
    if spill:
        if size:
            spill.scatter(pl.concat(held), _shard_of(_DISK_SHARDS))
        return spill
    if size <= _SHARD_EVENTS:
        return [pl.concat(held)] if size else []
    numbered = pl.concat(held).with_columns(_shard=_shard_of(-(-size // _SHARD_EVENTS)))
    parts = numbered.partition_by("_shard", as_dict=True, include_key=False)
    return [parts[key] for key in sorted(parts)]


def _shard_of(shards: int) -> pl.Expr:
    return pl.col("player_id").hash() % shards


def _with_players_in_order(events: Events) -> Events:
    """The same events, with players numbered in the order of their ids."""
    order = pl.Series(events.players, dtype=pl.String).arg_sort().to_numpy()
    events.rows["player"] = np.argsort(order)[events.rows["player"]]
    return Events(events.rows, [events.players[i] for i in order.tolist()], events.texts)


def _tidy(frame: pl.DataFrame) -> _Shard:
    events = _with_players_in_order(to_events(frame))
    rows = events.rows
    player, time_ms = np.ascontiguousarray(rows["player"]), np.ascontiguousarray(rows["time_ms"])
    by_time = np.argsort(time_ms * len(Kind) + rows["kind"], kind="stable")
    kept = by_time[group_by_player(player[by_time], len(events.players))[0]]
    for key in ("receipt_key", "event_key"):
        kept = kept[_is_first(np.ascontiguousarray(rows[key])[kept], player[kept])]
    return _Shard(frame, kept, Events(rows.take(kept), events.players, events.texts))


def _is_first(keys: NDArray[np.uint64], player: NDArray[np.int32]) -> NDArray[np.bool_]:
    first, keyed = np.ones(len(keys), np.bool_), np.flatnonzero(keys)
    of_player = keys[keyed] + player[keyed].astype(np.uint64)
    first[keyed] = pl.Series(of_player).is_first_distinct().to_numpy()
    return first


def _tidy_on_disk(spill: Spill, bucket: int, calendar: Calendar) -> _Census:
    shard = _tidy(spill.read(bucket))
    spill.replace(bucket, shard.frame[shard.kept])
    return _count(shard.events, calendar)


def _count(events: Events, calendar: Calendar) -> _Census:
    player, kind, play = (np.ascontiguousarray(events.rows[n]) for n in ("player", "kind", "play"))
    days = calendar.day_of(events.rows["time_ms"])
    played, by = days[play], player[play]
    first_of_day = (np.diff(played, prepend=-1) != 0) | (np.diff(by, prepend=-1) != 0)
    marked = {each: np.count_nonzero(np.bincount(player[kind == each])) for each in _MARKED_SHARE}
    return _Census(
        len(events.players), Counter(marked), _by_day(played[first_of_day]), _by_day(days)
    )


def _by_day(days: Ints) -> Counter[int]:
    counts = np.bincount(days)
    return Counter({int(day): int(counts[day]) for day in np.flatnonzero(counts)})


def _last_day(events: Counter[int]) -> int:
    """The last day with events, but for a few stray ones long after a real log's end."""
    days = sorted(events)
    last_day, later = days[-1], 0
    for day, earlier_day in zip(days[::-1], days[-2::-1], strict=False):
        later += events[day]
        if later > min(_MOST_STRAYS, events.total() // 1000):
            break
        if day - earlier_day > _STRAY_GAP_DAYS:
            last_day = earlier_day
    return last_day
