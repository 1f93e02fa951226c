"""Who installs the simulated game: when, from where, and with which hidden traits."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

PLAYER = np.dtype(
    [
        # Hidden traits, roughly standard normal. Events show them only through noisy behaviour.
        ("interest", np.float64),
        ("talent", np.float64),
        ("wealth", np.float64),
        ("sociability", np.float64),
        # Chance of buying something in an ordinary session; zero for most players.
        ("buy_chance", np.float64),
        ("usual_hour", np.float64),
        ("install_day", np.int64),
        # What has happened so far.
        ("fade_from", np.int64),
        ("quit_day", np.int64),
        ("busy_until_ms", np.int64),
        ("level", np.int64),
        ("losses", np.int64),
        ("lives", np.int64),
        ("balance", np.int64),
        ("purchases", np.int64),
    ],
    align=True,
)
NEVER = 1 << 40


class Group(NamedTuple):
    """A share of the installs, and how its players' traits differ from the average."""

    name: str
    share: float
    interest: float = 0.0
    wealth: float = 0.0


COUNTRIES = (
    Group("US", 0.27, 0.05, 0.35),
    Group("IN", 0.16, -0.10, -0.70),
    Group("BR", 0.14, -0.05, -0.45),
    Group("DE", 0.10, 0.05, 0.20),
    Group("GB", 0.08, 0.00, 0.20),
    Group("JP", 0.08, 0.20, 0.55),
    Group("FR", 0.06, 0.00, 0.05),
    Group("MX", 0.06, -0.05, -0.35),
    Group("KR", 0.05, 0.10, 0.35),
)
UTC_OFFSET_HOURS = (-6, 5.5, -3, 1, 0, 9, 1, -6, 9)
DEVICES = (
    Group("phone/android", 0.56, -0.03, -0.20),
    Group("phone/ios", 0.30, 0.00, 0.25),
    Group("tablet/ios", 0.08, 0.15, 0.40),
    Group("tablet/android", 0.06, 0.10, -0.05),
)
SOURCES = (
    Group("organic/", 0.40, 0.10, 0.00),
    Group("social/broad_video", 0.14, -0.15, -0.15),
    Group("social/payer_lookalike", 0.08, 0.10, 0.50),
    Group("search/brand", 0.06, 0.35, 0.25),
    Group("search/puzzle_keywords", 0.09, 0.10, 0.10),
    Group("video_network/playable", 0.10, -0.05, 0.00),
    Group("video_network/rewarded", 0.09, -0.55, -0.50),
    Group("referral/invite_a_friend", 0.04, 0.40, 0.05),
)
# Monday first.
INSTALLS_BY_WEEKDAY = np.array([0.92, 0.90, 0.90, 0.93, 1.02, 1.18, 1.15])


@dataclass(frozen=True, slots=True)
class Population:
    """`PLAYER` rows in order of install, and each player's id and profile beside them."""

    players: NDArray[np.void]
    profiles: pl.DataFrame


def populate(count: int, days: range, rng: np.random.Generator) -> Population:
    country, device, source = (
        _draw(groups, count, rng) for groups in (COUNTRIES, DEVICES, SOURCES)
    )
    shifts = _shifts(COUNTRIES)[country] + _shifts(DEVICES)[device] + _shifts(SOURCES)[source]
    players = np.zeros(count, PLAYER)
    players["install_day"] = _install_days(count, days, rng)
    players["interest"] = shifts[:, 0] + rng.normal(size=count)
    players["wealth"] = shifts[:, 1] + rng.normal(size=count)
    players["talent"] = 0.25 * players["interest"] + rng.normal(size=count)
    players["sociability"] = 0.25 * players["interest"] + rng.normal(size=count)
    players["buy_chance"] = _buy_chances(players, rng)
    players["usual_hour"] = rng.normal(17, 3.5, count) - np.array(UTC_OFFSET_HOURS)[country]
    players["fade_from"] = players["quit_day"] = NEVER
    players["level"], players["balance"] = 1, 50
    profiles = pl.DataFrame(
        [
            _player_ids(count, rng),
            *_columns(COUNTRIES, country, "country"),
            *_columns(DEVICES, device, "device", "os"),
            *_columns(SOURCES, source, "channel", "campaign"),
        ]
    )
    return Population(players, profiles)


def _draw(groups: tuple[Group, ...], count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    return rng.choice(len(groups), count, p=[group.share for group in groups])


def _shifts(groups: tuple[Group, ...]) -> NDArray[np.float64]:
    return np.array([(group.interest, group.wealth) for group in groups])


def _columns(groups: tuple[Group, ...], chosen: NDArray[np.int64], *names: str) -> list[pl.Series]:
    parts = zip(*(group.name.split("/") for group in groups), strict=True)
    return [
        pl.Series(name, [value or None for value in values]).gather(chosen)
        for name, values in zip(names, parts, strict=True)
    ]


def _install_days(count: int, days: range, rng: np.random.Generator) -> NDArray[np.int64]:
    # Day 0, 1970-01-01, was a Thursday.
    weights = INSTALLS_BY_WEEKDAY[(np.array(days) + 3) % 7] * rng.lognormal(0, 0.05, len(days))
    installs = rng.multinomial(count - 1, weights / weights.sum())
    installs[0] += 1  # so that the log starts on its first day, however small the game
    return np.repeat(np.array(days), installs)


def _buy_chances(players: NDArray[np.void], rng: np.random.Generator) -> NDArray[np.float64]:
    count, wealth = len(players), players["wealth"]
    willing = wealth + 0.3 * players["interest"] + rng.normal(0, 0.9, count) > 1.95
    chance = 0.045 * np.exp(0.35 * (wealth - 1.3) + rng.normal(0, 0.7, count))
    return np.where(willing, np.minimum(chance, 0.5), 0.0)


def _player_ids(count: int, rng: np.random.Generator) -> pl.Series:
    # An odd multiplier permutes 40-bit numbers: ids never collide and do not sort by install.
    numbers = (np.arange(count) * 0x9E3779B97 + rng.integers(1 << 40)) % (1 << 40)
    return pl.Series("player_id", [f"p{number:010x}" for number in numbers.tolist()])
