"""Reads Bytewax's recovery store from outside, to learn what it has made durable."""

import pickletools
import sqlite3

# An epoch is durable once the worker's frontier has passed it.
_LATEST = """
    SELECT ser_change FROM snaps
    WHERE step_id = ? AND state_key = ? AND snap_epoch < (SELECT max(worker_frontier) FROM fronts)
    ORDER BY snap_epoch DESC LIMIT 1
"""


def latest_snapshot(store: sqlite3.Connection, step: str, key: str) -> int | bytes | None:
    """The number or the bytes last saved for a key, read without running the pickle."""
    row = store.execute(_LATEST, (step, key)).fetchone()
    if row is None:
        return None
    values = (v for op, v, _ in pickletools.genops(row[0]) if op.name not in ("PROTO", "FRAME"))
    return next(values)
