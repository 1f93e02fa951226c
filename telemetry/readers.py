"""One table, cut into chunks that can be turned into events independently."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from playcast.telemetry import delimited, nested
from playcast.telemetry.decoder import Decoder
from playcast.telemetry.delimited import Rows
from playcast.telemetry.errors import PlaycastError
from playcast.telemetry.frames import SCHEMA, public_columns
from playcast.telemetry.mapping import Mapping
from playcast.telemetry.plan import Plan
from playcast.telemetry.records import parts_of
from playcast.telemetry.schema import MAX_BATCH_BYTES, REQUIRED
from playcast.telemetry.sources import Source
from playcast.telemetry.tally import Example, Tally
from playcast.telemetry.validation import Fault, check

FRAME_ROWS = 250_000
NESTED_ROWS = 20_000
JSON_CHARS = 2 << 20
MAX_DOCUMENT_CHARS = 512 << 20
_SAMPLE_ROWS = 2000

Columns = dict[str, pl.Series]


class Reader(ABC):
    """`chunks` is cheap and in order; `columns` and `read` may run on any thread."""

    unit = "line"

    def __init__(self, name: str, plan: Plan) -> None:
        self.name = name
        self.plan = plan

    @abstractmethod
    def chunks(self) -> Iterator[Any]: ...

    @abstractmethod
    def columns(self, chunk: Any) -> Columns:
        """The chunk's values at the paths that the mapping names."""

    @abstractmethod
    def read(self, chunk: Any, plan: Plan, now_ms: int) -> tuple[pl.DataFrame, Tally]: ...

    @abstractmethod
    def sample(self) -> dict[str, list[str]]:
        """Every column or nested path in the first rows, with its values there."""

    def lacks(self, paths: Sequence[str]) -> bool:
        """Whether it is certain, without reading the rows, that none of the paths is there."""
        return False

    def _example(self, number: int, value: str | None) -> Example:
        return Example(f"{self.name} {self.unit} {number}", value)


class TableReader(Reader):
    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def rows(self, chunk: Any, whole: bool = False) -> Rows:
        """With `whole`, even the columns that the mapping does not use."""

    def lacks(self, paths: Sequence[str]) -> bool:
        return not any(_locate(path, self.names) for path in paths)

    def columns(self, chunk: Any) -> Columns:
        return _columns_at(self.plan.paths(), self.rows(chunk).table)

    def read(self, chunk: Any, plan: Plan, now_ms: int) -> tuple[pl.DataFrame, Tally]:
        rows = self.rows(chunk)
        columns = _columns_at(plan.paths(), rows.table)
        checked = check(plan, columns, np.full(len(rows.lines), now_ms), rows.ragged)
        faults = [self._without_filler(fault, rows) for fault in checked.faults]
        if rows.ragged is not None:
            reason = "the row has more cells than the header, or an unclosed quote"
            faults.append(Fault(reason, np.flatnonzero(rows.ragged)))
        tally = Tally(checked.frame.height, checked.left_out)
        for fault in (fault for fault in faults if len(fault.rows)):
            lines = enumerate(rows.lines[fault.rows[:3]].tolist())
            examples = [self._example(line, fault.value(index)) for index, line in lines]
            tally.reject(fault.reason, len(fault.rows), examples)
        return checked.frame, tally

    def _without_filler(self, fault: Fault, rows: Rows) -> Fault:
        """Empty rows, and the header again where files were joined, are not rejects."""
        cells = {
            column.name: column.cast(pl.String).str.strip_chars(" \t\ufeff").fill_null("")
            for column in rows.table[fault.rows]
            if not column.dtype.is_nested() and column.dtype != pl.Binary
        }
        filler = [text.is_in(["", name]).to_numpy() for name, text in cells.items()]
        real = np.flatnonzero(~np.all(filler, axis=0)) if filler else np.arange(len(fault.rows))
        values = None if fault.values is None else fault.values.gather(real)
        return Fault(fault.reason, fault.rows[real], values)

    def sample(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.names}
        for chunk in islice(self.chunks(), 1):
            for column in self.rows(chunk, whole=True).table.head(_SAMPLE_ROWS):
                values = _as_json(column) if column.dtype.is_nested() else column.to_list()
                for value in values:
                    for path, text in nested.leaf_paths(value, column.name):
                        found.setdefault(path, []).append(text)
        return found


class CsvReader(TableReader):
    def __init__(self, source: Source, plan: Plan) -> None:
        super().__init__(source.name, plan)
        self._source = source
        with source.text(plan.encoding) as file:
            self.dialect = delimited.find_dialect(file, self._is_header)

    def _is_header(self, cells: Sequence[str]) -> bool:
        wanted = [paths for field in REQUIRED if (paths := self.plan.paths_of(field))]
        found = [any(_locate(path, cells) for path in paths) for paths in wanted]
        return sum(found) >= min(2, len(wanted))

    @property
    def names(self) -> list[str]:
        return self.dialect.names

    def chunks(self) -> Iterator[tuple[bytes, int]]:
        with self._source.text(self.plan.encoding) as file:
            yield from delimited.blocks(file, self.dialect)

    def rows(self, chunk: tuple[bytes, int], whole: bool = False) -> Rows:
        return delimited.parse(*chunk, self.dialect)


class FrameReader(TableReader):
    """Parquet, or a frame in memory. An event frame is already mapped, and is taken as it is."""

    unit = "row"

    def __init__(self, name: str, table: pl.LazyFrame, plan: Plan) -> None:
        self._schema = table.collect_schema()
        self._is_mapped = set(SCHEMA) <= set(self._schema)
        super().__init__(name, Plan.of(plan.mapping.canonical()) if self._is_mapped else plan)
        self._table = table

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return public_columns(SCHEMA.to_frame()).columns if self._is_mapped else list(self._schema)

    def chunks(self) -> Iterator[range]:
        height = self._table.select(pl.len()).collect().item()
        step = NESTED_ROWS if any(t.is_nested() for t in self._schema.values()) else FRAME_ROWS
        return (range(start, min(start + step, height)) for start in range(0, height, step))

    def rows(self, chunk: range, whole: bool = False) -> Rows:
        part = self._table.slice(chunk.start, len(chunk))
        if self._is_mapped:
            table = public_columns(part.collect())
        else:
            used = {found[0] for path in self.plan.paths() if (found := _locate(path, self.names))}
            table = part.select(pl.selectors.by_name(self.names if whole else used)).collect()
        return Rows(table.rechunk(), np.arange(chunk.start, chunk.stop) + 1)


class JsonReader(Reader):
    """JSON Lines, or one JSON list. The records go through the decoder that topics use."""

    def __init__(self, source: Source, plan: Plan) -> None:
        super().__init__(source.name, plan)
        self._source = source

    def chunks(self) -> Iterator[tuple[list[bytes], int]]:
        if events := self._listed_events():
            self.unit = "item"
            for start in range(0, len(events), NESTED_ROWS):
                yield events[start : start + NESTED_ROWS], start + 1
            return
        number = 1
        with self._source.text(self.plan.encoding) as file:
            while text := file.read(JSON_CHARS):
                text += (last := file.readline(MAX_BATCH_BYTES + 1))
                while last and not last.endswith("\n"):  # Too long to keep, and sure to be refused.
                    last = file.readline(MAX_BATCH_BYTES)
                lines = text.removesuffix("\n").encode(errors="surrogateescape").split(b"\n")
                yield lines, number
                number += len(lines)

    def _listed_events(self) -> list[bytes] | None:
        with self._source.text(self.plan.encoding) as file:
            text = file.read(4096)
            start = text.lstrip()
            if not (start.startswith("[") or start.partition("\n")[0].strip() == "{"):
                return None
            text += file.read(MAX_DOCUMENT_CHARS)
            if file.read(1):
                raise PlaycastError(
                    f"{self.name} is a JSON list of over {MAX_DOCUMENT_CHARS >> 20} MiB; "
                    "export it with one event a line"
                )
        document = text.encode(errors="surrogateescape")
        return parts_of(document, len(document))

    def columns(self, chunk: tuple[list[bytes], int]) -> Columns:
        return Decoder(self.plan).columns(chunk[0])

    def read(
        self, chunk: tuple[list[bytes], int], plan: Plan, now_ms: int
    ) -> tuple[pl.DataFrame, Tally]:
        values, first = chunk
        decoded = Decoder(plan).decode_frame(values, np.full(len(values), now_ms))
        tally = Tally(decoded.frame.height, decoded.left_out)
        for reject in decoded.rejects:
            if values[reject.record].strip():
                tally.reject(reject.cause, 1, [self._example(first + reject.record, reject.value)])
        return decoded.frame, tally

    def sample(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        lines, _ = next(self.chunks(), ([], 1))
        for value in (part for line in lines[:_SAMPLE_ROWS] for part in parts_of(line) or [line]):
            try:
                document = msgspec.json.decode(value)
            except nested.NOT_JSON:
                continue
            for path, text in nested.leaf_paths(document):
                found.setdefault(path, []).append(text)
        return found


def reader_of(source: Source, mapping: Mapping) -> Reader:
    plan = Plan.of(mapping, source.name)
    if source.kind == "json":
        return JsonReader(source, plan)
    if source.kind != "parquet":
        return CsvReader(source, plan)
    if source.is_packed:
        with source.open() as file:
            return FrameReader(source.name, pl.scan_parquet(file.read()), plan)
    table = pl.scan_parquet(source.path.absolute(), glob=False, hive_partitioning=False)
    return FrameReader(source.name, table, plan)


def _locate(path: str, names: Sequence[str]) -> tuple[str, str] | None:
    """The column that holds a path, and what is left of the path inside it."""
    for column, _, rest in ((path, "", ""), path.partition(".")):
        alike = (name for name in names if nested.fold(name) == nested.fold(column))
        if name := column if column in names else next(alike, None):
            return name, rest
    return None


def _columns_at(paths: list[str], table: pl.DataFrame) -> Columns:
    columns: Columns = {}
    inside: dict[str, dict[str, str]] = {}
    for path in paths:
        name, rest = _locate(path, table.columns) or ("", "")
        if not name or table[name].null_count() == table.height:
            continue
        if rest or table[name].dtype.is_nested():
            inside.setdefault(name, {})[f"cell.{rest}" if rest else "cell"] = path
        else:
            columns[path] = table[name]
    for name, wanted in inside.items():
        cells = _as_json(table[name]) if table[name].dtype.is_nested() else table[name].to_list()
        columns |= nested.columns_of([{"cell": cell} for cell in cells], nested.tree_of(wanted))
    return columns


def _as_json(column: pl.Series) -> list[Any]:
    """Nested cells as the same lists and dicts that JSON gives."""
    return [row["cell"] for row in msgspec.json.decode(column.to_frame("cell").write_json())]
