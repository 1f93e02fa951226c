"""The drift alerts that `score --events` raises on Dodge the Mud, drawn over its traffic.

    PLAYCAST_DATA=FOLDER python -m benchmarks.drift_dodge

Prints the table of docs/monitoring.md and writes its picture.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.common import PLAYCAST, ROOT, environment, model
from playcast.players.calendar import format_day, parse_day

FLAGS = ("--map", "player_id=device", "--set", "type=round")
TRAINED_THROUGH = "2015-12-26"
WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 900, 300, 40, 46, 24
COLOURS = {"data": "#e69f00", "model": "#009e73", "accuracy": "#cc79a7"}


def incidents(log: Path) -> list[dict]:
    """Each `raised` alert, with the day on which it was cleared."""
    trained = model("dodge-drift", log, *FLAGS, "--as-of", TRAINED_THROUGH)
    with tempfile.TemporaryDirectory() as folder:
        files = ("--out", Path(folder, "scores.csv"), "--events", Path(folder, "events.jsonl"))
        command = [PLAYCAST, "score", log, *FLAGS, "--model", trained, *files]
        subprocess.run(command, check=True, env=environment())
        with files[-1].open() as lines:
            alerts = [json.loads(line) for line in lines if '"kind":"drift"' in line]
    cleared = {a["incident"]: a["as_of"][:10] for a in alerts if a["status"] == "cleared"}
    return [a | {"cleared": cleared.get(a["incident"])} for a in alerts if a["status"] == "raised"]


def traffic(log: Path) -> dict[int, int]:
    rows = pl.read_csv(log, infer_schema=False).drop_nulls("device")
    by_day = rows.group_by(day=pl.col("time").cast(pl.Int64) // 86_400)
    return dict(by_day.agg(pl.col("device").n_unique()).sort("day").rows())


def picture(players: dict[int, int], found: list[dict]) -> str:
    first, last, most = min(players), max(players), max(players.values())

    def x(day: int) -> float:
        return round(LEFT + (day - first) / (last - first) * (WIDTH - LEFT - 10), 1)

    def y(count: int) -> float:
        return round(HEIGHT - BOTTOM - count / most * (HEIGHT - BOTTOM - TOP), 1)

    parts = [f'<text x="{LEFT}" y="16" font-weight="bold">Active players a day</text>']
    for number, alert in enumerate(found, start=1):
        start = x(parse_day(alert["as_of"][:10]))
        end = x(parse_day(alert["cleared"]) if alert["cleared"] else last)
        parts += [
            f'<rect x="{start}" y="{TOP}" width="{end - start:.1f}" height="{y(0) - TOP}" '
            f'fill="{COLOURS[alert["layer"]]}" opacity=".35"/>',
            f'<text x="{start}" y="{TOP - 4 - 12 * (number % 2)}">{number}</text>',
        ]
    for count in range(0, most, 50):
        parts += [
            f'<path d="M{LEFT} {y(count)}H{x(last)}" stroke="#0002"/>',
            f'<text x="{LEFT - 6}" y="{y(count) + 4}" text-anchor="end">{count}</text>',
        ]
    months = [day for day in range(first, last) if format_day(day).endswith("-01")]
    parts += [f'<text x="{x(d)}" y="{HEIGHT - 6}">{format_day(d)[:7]}</text>' for d in months[::2]]
    points = " ".join(f"{x(day)},{y(count)}" for day, count in players.items())
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        'font-family="sans-serif" font-size="12">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + f'\n<polyline points="{points}" fill="none" stroke="#0072b2"/>\n</svg>\n'
    )


def main() -> None:
    log = Path(os.environ["PLAYCAST_DATA"], "dodge_the_mud.csv")
    found = incidents(log)
    (ROOT / "docs/images/dodge-drift.svg").write_text(picture(traffic(log), found))
    for number, alert in enumerate(found, start=1):
        print(f"| {number} | {alert['as_of'][:10]} | {alert['cleared']} | {alert['message']} |")


if __name__ == "__main__":
    main()
