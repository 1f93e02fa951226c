"""Read a log that may be in part an archive, and in part exports which overlap it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    import polars as pl

    from playcast.telemetry.mapping import Mapping


def read_log(paths: list[Path], mapping: "Mapping") -> Iterator["pl.DataFrame"]:
    """Event frames. At their end it reports on rejected rows."""
    from playcast.stream.operations.fingerprints import merged
    from playcast.telemetry.files import read_files
    from playcast.telemetry.sources import find_files

    files = find_files(paths)
    archived = [file for file in files if _is_archived(file)]
    others = [file for file in files if not _is_archived(file)]
    readings = [read_files(some, mapping) for some in (others, archived) if some]
    yield from merged(*readings) if others and archived else readings[0]
    for reading in readings:
        typer.echo(reading.summary(), err=True)


def _is_archived(file: Path) -> bool:
    from playcast.stream.operations.archive_folder import is_archive

    return is_archive(file.absolute().parent.parent)
