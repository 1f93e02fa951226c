"""JSON records to events. No record can stop a batch or change its neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from playcast.telemetry import nested
from playcast.telemetry.events import Events
from playcast.telemetry.frames import SCHEMA, to_events
from playcast.telemetry.mapping import Mapping
from playcast.telemetry.plain import Plain
from playcast.telemetry.plan import Plan
from playcast.telemetry.records import Reject, broken_limit, parts_of, without_bom
from playcast.telemetry.validation import check

__all__ = ["Decoded", "DecodedFrame", "Decoder", "Reject"]

_NO_EVENTS = SCHEMA.to_frame()


@dataclass(frozen=True, slots=True)
class Decoded:
    """`record` is the index of the value that each event came from, in rising order.

    A value that holds a list gives several events, and one that the mapping leaves out gives
    neither an event nor a reject.
    """

    events: Events
    record: NDArray[np.intp]
    rejects: list[Reject]


@dataclass(frozen=True, slots=True)
class DecodedFrame:
    """As `Decoded`, with an event frame."""

    frame: pl.DataFrame
    record: NDArray[np.intp]
    rejects: list[Reject]
    left_out: int = 0


@dataclass(slots=True)
class _Parsed:
    documents: list[dict[str, Any]] = field(default_factory=list)
    records: list[int] = field(default_factory=list)
    parts: list[bytes | None] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)


class Decoder:
    """Reads the records of one topic or file. `source` is its name, for `[[mapping.tables]]`."""

    def __init__(self, mapping: Mapping | Plan, source: str = "") -> None:
        self._plan = mapping if isinstance(mapping, Plan) else Plan.of(mapping, source)
        self._canonical = self._plan.is_canonical
        self._tree = nested.tree_of(self._plan.paths())
        self._id_keys = {path.partition(".")[0] for path in self._plan.paths_of("player_id")}
        self._parse = msgspec.json.Decoder(nested.pruned_type(self._tree)).decode

    def decode(self, values: Sequence[bytes | None], received_ms: NDArray[np.int64]) -> Decoded:
        """Events over 24 hours ahead of their `received_ms` are rejected."""
        records = _present(values)
        if not (self._canonical and records):
            judged = self._judge(records, range(len(records)), received_ms)
            return Decoded(to_events(judged.frame), judged.record, judged.rejects)
        plain = Plain(records, received_ms, self._plan.mapping)
        events, accepted = plain.events(), np.flatnonzero(plain.accepted)
        if len(accepted) == len(records):
            return Decoded(events, accepted, [])
        rest = self._judge(records, np.flatnonzero(~plain.accepted).tolist(), received_ms)
        if not len(rest.record):
            return Decoded(events.take(accepted), accepted, rest.rejects)
        record = np.concatenate([accepted, rest.record])
        rows = np.concatenate([accepted, len(events) + np.arange(len(rest.record))])
        order = np.argsort(record, kind="stable")
        merged = events.followed_by(to_events(rest.frame)).take(rows[order])
        return Decoded(merged, record[order], rest.rejects)

    def decode_frame(
        self, values: Sequence[bytes | None], received_ms: NDArray[np.int64]
    ) -> DecodedFrame:
        records = _present(values)
        if not (self._canonical and records):
            return self._judge(records, range(len(records)), received_ms)
        plain = Plain(records, received_ms, self._plan.mapping)
        frame, record = plain.frame(), np.flatnonzero(plain.accepted)
        rest = self._judge(records, np.flatnonzero(~plain.accepted).tolist(), received_ms)
        if len(rest.record):
            record = np.concatenate([record, rest.record])
            order = np.argsort(record, kind="stable")
            frame, record = pl.concat([frame, rest.frame])[order], record[order]
        return DecodedFrame(frame, record, rest.rejects, rest.left_out)

    def columns(self, values: Sequence[bytes]) -> dict[str, pl.Series]:
        """What the records hold at each path that the mapping names, before any validation."""
        return nested.columns_of(self._parsed(values, range(len(values))).documents, self._tree)

    def _judge(
        self, values: Sequence[bytes], chosen: Sequence[int], received_ms: NDArray[np.int64]
    ) -> DecodedFrame:
        parsed = self._parsed(values, chosen)
        records = np.array(parsed.records, np.intp)
        if not parsed.documents:
            return DecodedFrame(_NO_EVENTS, records, parsed.rejects)
        columns = nested.columns_of(parsed.documents, self._tree)
        checked = check(self._plan, columns, received_ms[records])
        rejects = parsed.rejects + [
            Reject(parsed.records[row], fault.reason, fault.value(index), parsed.parts[row])
            for fault in checked.faults
            for index, row in enumerate(fault.rows.tolist())
        ]
        rejects.sort(key=lambda reject: reject.record)
        return DecodedFrame(checked.frame, records[checked.rows], rejects, checked.left_out)

    def _parsed(self, values: Sequence[bytes], chosen: Sequence[int]) -> _Parsed:
        parsed = _Parsed()
        for record in chosen:
            value = without_bom(values[record])
            document = self._document(value)
            is_event = type(document) is dict and not self._id_keys.isdisjoint(document)
            parts = None if is_event else parts_of(value)
            found = [(p, self._document(p)) for p in parts] if parts else [(None, document)]
            for part, outcome in found:
                if isinstance(outcome, str):
                    parsed.rejects.append(Reject(record, outcome, part=part))
                else:
                    parsed.documents.append(outcome)
                    parsed.records.append(record)
                    parsed.parts.append(part)
        return parsed

    def _document(self, value: bytes) -> dict[str, Any] | str:
        """The record's keys, or why it has none."""
        if cause := broken_limit(value):
            return cause
        try:
            document: dict[str, Any] = self._parse(value)
            if self._id_keys.isdisjoint(document):
                return nested.respelled(msgspec.json.decode(value), self._tree)
        except nested.NOT_JSON:
            return "the record is not a JSON object" if value.strip() else "the record is empty"
        return document


def _present(values: Sequence[bytes | None]) -> list[bytes]:
    return [value or b"" for value in values]
