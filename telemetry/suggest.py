"""A first mapping for a table, from the names that studios usually give their columns."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass, field

from playcast.telemetry.nested import fold
from playcast.telemetry.plan import Plan
from playcast.telemetry.schema import FIELDS, REQUIRED

# Likeliest first. Each field's own name goes without saying.
_ALIASES = {
    "player_id": "user_id player user uid customer_id account_id distinct_id device_id "
    "anonymous_id customer device id",
    "time": "timestamp event_time event_timestamp ts datetime created_at occurred_at client_ts "
    "time_ms installed_at install_time purchased_at started_at start_time date day",
    "type": "event_type event_name event action name",
    "event_id": "insert_id $insert_id message_id event_uuid uuid",
    "transaction_id": "order_id receipt_id purchase_id",
    "amount": "revenue price $revenue amount_usd price_usd revenue_usd dollar_value spend "
    "amount_cents price_cents amount_micros price_micros",
    "currency": "currency_code",
    "level": "level_number level_num stage",
    "score": "points",
    "won": "win success is_win",
    "duration_s": "duration duration_sec duration_seconds session_length",
    "country": "country_code",
    "os": "platform os_name",
    "channel": "media_source utm_source network",
    "campaign": "campaign_name utm_campaign",
}
_SIGNATURES = {
    "ga4": ("user_pseudo_id", "event_timestamp"),
    "gameanalytics": ("category", "client_ts"),
    "playfab": ("EventName", "EntityId"),
    "playfab ": ("FullName.Name", "Entity.Id"),
}


@dataclass(frozen=True)
class Suggestion:
    """What to add to the mapping in use."""

    format: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    set: dict[str, str] = field(default_factory=dict)

    def flags(self) -> str:
        words = ["--format", self.format] if self.format else []
        for flag, pairs in (("--map", self.fields), ("--set", self.set)):
            words += [word for name, value in pairs.items() for word in (flag, f"{name}={value}")]
        return shlex.join(words)


def suggest(columns: Collection[str], plan: Plan) -> Suggestion:
    if len(plan.mapping.layouts()) > 1:
        return Suggestion()
    present = {fold(column): column for column in columns}
    used = {fold(path) for path in plan.paths()}
    missing = [
        name
        for name in FIELDS
        if not plan.is_set(name) and not any(fold(path) in present for path in plan.paths_of(name))
    ]
    if "player_id" in missing and (vendor := _vendor(columns)):
        return Suggestion(vendor)
    fields: dict[str, str] = {}
    for name in missing:
        free = [
            column
            for column in columns
            if column not in fields.values() and (name == "player_id" or fold(column) not in used)
        ]
        if column := _likeliest(name, free):
            fields[name] = column
    return Suggestion(None, fields, _values(missing, fields))


def advice(columns: Collection[str], plan: Plan) -> str:
    suggestion = suggest(columns, plan)
    if suggestion.format or set(REQUIRED) & {*suggestion.fields, *suggestion.set}:
        return f"Try {suggestion.flags()}"
    return "Name the columns with --map FIELD=COLUMN, or give a value with --set FIELD=VALUE"


def _vendor(columns: Collection[str]) -> str | None:
    for name, marks in _SIGNATURES.items():
        if all(any(f".{column}".endswith(f".{mark}") for column in columns) for mark in marks):
            return name.strip()
    return None


def _likeliest(name: str, columns: list[str]) -> str | None:
    for alias in map(fold, [name, *_ALIASES.get(name, "").split()]):
        alike = [column for column in columns if fold(column.rpartition(".")[2]) == alias]
        if alike:
            return min(alike, key=len)
    return None


def _values(missing: list[str], fields: dict[str, str]) -> dict[str, str]:
    values = {}
    if "type" in missing and "type" not in fields:
        values["type"] = "purchase" if "amount" in fields or "amount" not in missing else "round"
    for unit in ("cents", "micros"):
        if fields.get("amount", "").lower().endswith(unit):
            values["amount_unit"] = unit
    return values
