"""Put the saved figures into the tables of docs/benchmarks.md, and draw its chart."""

import re
from collections.abc import Iterable, Sequence
from math import ceil

from benchmarks.chart import race_chart
from benchmarks.common import ROOT, Figures, saved

PAGE = ROOT / "docs" / "benchmarks.md"
NAMES = {"playcast": "playcast", "bytewax": "Bytewax", "quix": "Quix Streams", "faust": "Faust"}
WORKLOADS = ("headline", "worst case", "Dodge the Mud", "the same, day by day")

# The game that the sizing guide is for.
DAILY_PLAYERS, ACTIVE_PLAYERS, LAPSED_PLAYERS = 10e6, 30e6, 100e6
DAILY_EVENTS, PEAK_FACTOR, BUSY_SHARE = 100, 3, 0.5


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---" if at < text_columns else "--:" for at in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def in_order(race: Figures) -> Figures:
    return {
        workload: {NAMES[name]: race[workload][name] for name in NAMES if name in race[workload]}
        for workload in WORKLOADS
        if workload in race
    }


def race_table(race: Figures) -> str:
    header = ["Workload", "Engine", "Events per CPU second", "Per wall second", "Scores per event"]
    rows = [
        [workload, name, f"{cpu:,}", f"{wall:,}", f"{scores:.2f}"]
        for workload, engines in in_order(race).items()
        for name, (cpu, wall, scores) in ((name, f.values()) for name, f in engines.items())
    ]
    return table(header, rows, text_columns=2)


def at_least(measure: str, found: float, target: float, form: str) -> list[str]:
    return [
        measure,
        form.format(found),
        form.format(target),
        "met" if found >= target else "missed",
    ]


def at_most(measure: str, found: float, target: float, form: str) -> list[str]:
    return [*at_least(measure, found, target, form)[:3], "met" if found <= target else "missed"]


def race_targets(race: Figures) -> list[list[str]]:
    def lead(workload: str, *peers: str) -> float:
        rates = {name: figures["events_per_cpu_s"] for name, figures in race[workload].items()}
        return float(rates["playcast"] / max(rates[peer] for peer in peers))

    rate, times = race["headline"]["playcast"]["events_per_cpu_s"], "{:.1f}x"
    return [
        at_least("Events per CPU second, headline", rate, 150_000, "{:,}"),
        at_least("Against the faster of Bytewax and Quix", lead("headline", *_FAST), 4, times),
        at_least("Against plain Faust", lead("headline", "faust"), 25, times),
        at_least("Worst case, against the faster peer", lead("worst case", *_FAST), 2, times),
    ]


_FAST = ("bytewax", "quix")


def worker_targets(worker: Figures) -> list[list[str]]:
    steady, closing, ms, s = worker["steady"], worker["closing"], "{:,.0f} ms", "{:.1f} s"
    return [
        at_most(
            f"Latency at {worker['rate']:,} events a second, median", steady["median_ms"], 15, ms
        ),
        at_most("The same, p99", steady["p99_ms"], 50, ms),
        at_most(f"Day close of {worker['players']:,} players", closing["seconds"], 30, s),
        at_most("Latency meanwhile, p99", closing["p99_ms"], 250, ms),
        at_most("Redis memory, active player", worker["active_bytes"], 1000, "{:,} B"),
        at_most("Redis memory, lapsed player", worker["lapsed_bytes"], 250, "{:,} B"),
        at_most("Worker's peak memory", worker["peak_mb"], 1000, "{:,} MB"),
        at_most("Worker ready, warm", worker["ready_s"], 5, s),
    ]


def offline_targets(snapshots: Figures, commands: Figures, scale: Figures) -> list[list[str]]:
    def lead(*steps: str) -> float:
        ours, theirs = (sum(snapshots[n][step] for step in steps) for n in ("playcast", "polars"))
        return float(theirs / ours)

    start_up, s, times = commands["start_up"], "{:.2f} s", "{:.1f}x"
    return [
        at_least("Snapshots from a file, against Polars", lead(*_STEPS), 2, times),
        at_least("Snapshots from loaded events", lead(_STEPS[1]), 2, times),
        *(
            at_most(f"`{name}` on {cost['events']:,} events", cost["peak_mb"], 8000, "{:,} MB")
            for name, cost in scale.items()
        ),
        at_most("`playcast --help`", start_up["help_s"], 0.3, s),
        at_most("`score` on 1,000 rows", start_up["score_s"], 2, s),
    ]


_STEPS = ("load_wall_s", "compute_wall_s")


def loading_targets(commands: Figures, race: Figures) -> list[list[str]]:
    consumed = race["headline"]["playcast"]["events_per_wall_s"]
    largest = {name: commands["commands"][name][-1] for name in ("replay", "backfill")}
    return [
        at_least(f"`{name}`, events a second", cost["events"] / cost["wall_s"], consumed, "{:,.0f}")
        for name, cost in largest.items()
    ]


def snapshot_table(snapshots: Figures) -> str:
    keys = [f"{step}_{clock}_s" for step in ("load", "compute") for clock in ("wall", "cpu")]
    rows = [
        [title, str(snapshots[name]["features"]), *(f"{snapshots[name][key]:.1f}" for key in keys)]
        for name, title in (("playcast", "playcast"), ("polars", "Polars query"))
    ]
    size = f"{snapshots['events']:,} events, {snapshots['rows']:,} rows"
    return table([size, "Features", "Load, s", "CPU s", "Compute, s", "CPU s"], rows)


def command_table(commands: Figures) -> str:
    costs = commands["commands"]
    sizes = [f"{cost['events']:,} events" for cost in costs["score"]]
    rows = [
        [
            f"`{name}`",
            *(f"{cost['wall_s']:.1f} s" for cost in each),
            f"{each[-1]['cpu_s'] / each[-1]['wall_s']:.1f}",
            f"{each[-1]['peak_mb']:,} MB",
        ]
        for name, each in costs.items()
    ]
    return table(["Command", *sizes, "Cores used", "Peak memory"], rows)


def scale_table(commands: Figures, scale: Figures) -> str:
    rows = [
        [
            f"`{name}`",
            f"{c['events']:,}",
            f"{1e6 * c['cpu_s'] / c['events']:.1f}",
            f"{c['peak_mb']:,}",
        ]
        for name, largest in scale.items()
        for c in (commands["commands"][name][-1], largest)
    ]
    return table(["Command", "Events", "CPU seconds a million", "Peak MB"], rows)


def sizing_table(worker: Figures) -> str:
    peak = DAILY_PLAYERS * DAILY_EVENTS / 86_400 * PEAK_FACTOR
    workers = ceil(peak / (worker["worst_case_per_cpu_s"] * BUSY_SHARE))
    close_s = worker["closing"]["seconds"] * ACTIVE_PLAYERS / worker["players"] / workers
    data = ACTIVE_PLAYERS * worker["active_bytes"] + LAPSED_PLAYERS * worker["lapsed_bytes"]
    rows = [
        ["Events a second at the peak", f"{peak:,.0f}"],
        ["Workers, half busy even if no two scores merge", str(workers)],
        ["Memory for those workers", f"{workers * worker['peak_mb'] / 1000:.1f} GB"],
        ["Day close, shared among them", f"{close_s / 60:.0f} minutes"],
        ["Data in Redis", f"{data / 1e9:.0f} GB"],
    ]
    return table(["Extrapolated", "Need"], rows)


def main() -> None:
    race, worker, snapshots = saved("stream"), saved("worker"), saved("snapshots")
    commands, scale = saved("commands"), saved("scale")
    targets = [
        *race_targets(race),
        *worker_targets(worker),
        *offline_targets(snapshots, commands, scale),
        *loading_targets(commands, race),
    ]
    grown = [
        [title, f"{worker[f'{name}_per_cpu_s']:,}"]
        for name, title in (("headline", "headline"), ("worst_case", "worst case"))
    ]
    tables = {
        "targets": table(["Measure", "Found", "Target", ""], targets),
        "race": race_table(race),
        "grown": table(["Workload", "Events per CPU second"], grown),
        "snapshots": snapshot_table(snapshots),
        "commands": command_table(commands),
        "scale": scale_table(commands, scale),
        "sizing": sizing_table(worker),
    }
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda m: f"{m[1]}{tables[m[2]]}\n{m[3]}", PAGE.read_text()))
    PAGE.with_suffix(".svg").write_text(race_chart(in_order(race)))


if __name__ == "__main__":
    main()
