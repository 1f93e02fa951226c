"""JSON records as bytes: the limits that they must meet before they are parsed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from playcast.telemetry.nested import NOT_JSON
from playcast.telemetry.schema import MAX_BATCH_BYTES, MAX_DEPTH, MAX_EVENT_BYTES

_BOM = b"\xef\xbb\xbf"
_ESCAPES = re.compile(rb"\\.", re.DOTALL)
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class _Batch(msgspec.Struct):
    batch: list[msgspec.Raw]


_decode_batch = msgspec.json.Decoder(list[msgspec.Raw] | _Batch).decode


@dataclass(frozen=True, slots=True)
class Reject:
    """A record that gave no event. `part` is the one event at fault in a record of several."""

    record: int
    cause: str
    value: str | None = None
    part: bytes | None = None

    @property
    def reason(self) -> str:
        return self.cause if self.value is None else f"{self.cause} (found {self.value})"


def suspects(values: Sequence[bytes]) -> list[int]:
    """The records that break a limit, found without looking closely at the rest."""
    sizes: NDArray[np.int64] = np.fromiter(map(len, values), np.int64, len(values))
    # Nesting takes two bytes a level, so short records cannot be too deep.
    chosen = set(np.flatnonzero(sizes > 2 * MAX_DEPTH).tolist())
    if not all(map(bytes.isascii, values)):
        chosen.update(index for index, value in enumerate(values) if not value.isascii())
    return [index for index in chosen if broken_limit(values[index])]


def broken_limit(value: bytes) -> str | None:
    if len(value) > MAX_EVENT_BYTES:
        return f"the record is over {MAX_EVENT_BYTES // 1024} KiB"
    if not value.isascii():
        try:
            value.decode()
        except UnicodeDecodeError:
            return "the record is not UTF-8"
    if value.count(b"{") + value.count(b"[") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        return f"the record is nested over {MAX_DEPTH} deep"
    return None


def _depth(value: bytes) -> int:
    outside_strings = b"".join(_ESCAPES.sub(b"", value).split(b'"')[::2])
    return int(_STEPS[np.frombuffer(outside_strings, np.uint8)].cumsum().max(initial=0))


def without_bom(value: bytes) -> bytes:
    return value.removeprefix(_BOM)


def parts_of(value: bytes, limit_bytes: int = MAX_BATCH_BYTES) -> list[bytes] | None:
    """The events in `[...]` or `{"batch": [...]}`, as SDKs upload them; None if it is neither."""
    if len(value) > limit_bytes or not (b'"batch"' in value or value.lstrip()[:1] == b"["):
        return None
    try:
        batch = _decode_batch(value)
    except NOT_JSON:
        return None
    return [bytes(part) for part in (batch if isinstance(batch, list) else batch.batch)] or None
