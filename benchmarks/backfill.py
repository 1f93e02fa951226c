"""One simulated log, loaded by `backfill` and then consumed by a worker, with Redis's share."""

import asyncio
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.common import PLAYCAST, USUAL_PLAYERS, cpu_s, game, game_model, new_parser
from benchmarks.engines import Playcast
from playcast.stream.topics import offset_ranges
from scripts.servers import Kafka, wait_until


def run(engine: Playcast, *arguments: object) -> float:
    """A command's CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [PLAYCAST, *map(str, arguments)]
    subprocess.run(command, env=engine.environment, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


async def backfill(engine: Playcast, log: Path) -> tuple[float, float]:
    """CPU and wall seconds of the whole command, start-up and reading included."""
    async with engine.open():
        began = time.perf_counter()
        used_s = run(engine, "backfill", log, "--model", engine.model)
        return used_s + cpu_s(engine.server.pid), time.perf_counter() - began


async def worker(engine: Playcast, log: Path) -> tuple[float, float]:
    """The same from the moment that the worker is ready, with the whole log waiting in Kafka."""
    async with engine.open():
        run(engine, "replay", log)
        ranges = await offset_ranges(engine.settings, engine.settings.source_topics)
        engine.sent = sum(held.stop for held in ranges.values())
        engine.start()
        wait_until(lambda: "scoring shards" in (engine.folder / "log").read_text(), "the worker")
        before_s, began = engine.cpu_s(), time.perf_counter()
        await engine.drain()
        return engine.cpu_s() - before_s, time.perf_counter() - began


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--players", type=int, default=USUAL_PLAYERS)
    log, model = game(parser.parse_args().players), game_model()
    events = workloads.read(log).height
    with tempfile.TemporaryDirectory() as name, Kafka(Path(name, "kafka")) as kafka:
        # The first run compiles whatever is not cached yet.
        for number, measure in enumerate([backfill, backfill, worker]):
            engine = Playcast(kafka.address, Path(name, f"game-{number}"), model)
            cpu, wall = asyncio.run(measure(engine, log))
            if number:
                print(
                    f"{measure.__name__}: {events:,} events, {events / cpu:,.0f} a CPU second, "
                    f"{events / wall:,.0f} a second"
                )


if __name__ == "__main__":
    main()
