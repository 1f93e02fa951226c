"""Frames sorted into numbered buckets on disk, for logs that do not fit in memory."""

from collections import defaultdict
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl


class Spill:
    """Its files go when it does."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="playcast-")
        self._files: defaultdict[int, list[Path]] = defaultdict(list)
        self._numbers = count()

    @property
    def buckets(self) -> list[int]:
        return sorted(self._files)

    def scatter(self, frame: pl.DataFrame, bucket: pl.Expr | pl.Series) -> None:
        parts = frame.with_columns(_bucket=bucket).partition_by(
            "_bucket", as_dict=True, include_key=False
        )
        for (number,), part in parts.items():
            self.add(number, part)

    def add(self, bucket: int, frame: pl.DataFrame) -> None:
        path = Path(self._folder.name, f"{next(self._numbers)}.arrow")
        frame.write_ipc(path, compression="lz4")
        self._files[bucket].append(path)

    def read(self, bucket: int) -> pl.DataFrame:
        """All that was added to the bucket, in order."""
        return pl.concat([pl.read_ipc(path) for path in self._files[bucket]], rechunk=True)

    def replace(self, bucket: int, frame: pl.DataFrame) -> None:
        for path in self._files[bucket]:
            path.unlink()
        self._files[bucket] = []
        self.add(bucket, frame)
