"""CPU time and peak memory of `train` and `score` on a simulated log of 100 million events."""

import tempfile
from pathlib import Path

from benchmarks.commands import time_command
from benchmarks.common import USUAL_PLAYERS, new_parser, save


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--players", type=int, default=100 * USUAL_PLAYERS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = {
            name: time_command(name, options.players, Path(folder)) for name in ("score", "train")
        }
    if options.save:
        save("scale", figures)


if __name__ == "__main__":
    main()
