"""One player's features, recounted from their events in the slowest and most obvious way."""

from itertools import groupby, pairwise

import numpy as np

from playcast.players.calendar import DAY_MS


def day_of(event):
    return event["time_ms"] // DAY_MS


def of_type(events, name):
    return [event for event in events if event["type"] == name]


def total(events, field):
    return sum(event.get(field) or 0 for event in events)


def spend(events):
    paid, refunded = (total(of_type(events, t), "amount_micros") for t in ("purchase", "refund"))
    return (paid - refunded) / 1e6


def gap_sessions(played):
    """[start, end] in seconds, split wherever 30 minutes pass without play."""
    spans = []
    for second in sorted(event["time_ms"] // 1000 for event in played):
        if spans and second - spans[-1][1] < 1800:
            spans[-1][1] = second
        else:
            spans.append([second, second])
    return spans


def statistics(name, series):
    series = np.array(series, float)
    varies = series.std() > 1e-9
    return {
        f"{name}_mean": series.mean(),
        f"{name}_sum": series.sum(),
        f"{name}_max": series.max(),
        f"{name}_deviation": series.std(),
        f"{name}_correlation": np.corrcoef(series, range(len(series)))[0, 1] if varies else 0,
    }


def churn_features(events, day, marks_sessions, actions):
    """At the close of `day`, from events without repeats of which at least one is play."""
    events = [event for event in events if day_of(event) <= day]
    played = [event for event in events if event["play"]]
    active, first_day = {day_of(event) for event in played}, min(map(day_of, events))
    window = range(max(first_day, day - 13), day + 1)
    daily = [[e for e in events if day_of(e) == d and d in active] for d in window]
    recent = [event for of_day in daily for event in of_day]
    streaks = [len(list(run)) for is_on, run in groupby(window, active.__contains__) if is_on]
    spans, rounds = gap_sessions(played), of_type(events, "round")
    session_days = [start // 86_400 for start, _ in spans]
    seconds = sum(end - start for start, end in spans)
    if marks_sessions:
        session_days = list(map(day_of, of_type(events, "session_start")))
        seconds = total(of_type(events, "session_end"), "duration_s") or seconds
    deltas = [[e["delta"] for e in of_type(of_day, "currency")] for of_day in daily]
    return {
        "missed_days": day - max(active),
        "idle_hours": ((day + 1) * DAY_MS - max(e["time_ms"] for e in played)) / 3_600_000,
        "tenure_days": day - first_day + 1,
        "event_count": len(played),
        "active_day_count": len(active),
        "active_days": sum(streaks),
        "inactive_days": len(window) - sum(streaks),
        "streak_count": len(streaks),
        "streak_mean_days": np.mean(streaks or [0]),
        "current_streak_days": next(n for n in range(1000) if day - n not in active),
        "longest_gap_days": max([b - a - 1 for a, b in pairwise(sorted(active))], default=0),
        "decayed_days_7": sum(0.5 ** ((day - each) / 7) for each in active),
        "decayed_events_2": sum(0.5 ** ((day - day_of(e)) / 2) for e in recent if e["play"]),
        "session_count": len(session_days),
        "playtime_hours": seconds / 3600,
        "round_count": len(rounds),
        "rounds": len(of_type(recent, "round")),
        "level": max([event["level"] for event in rounds], default=0),
        "score_best": max([event["score"] for event in rounds], default=0),
        "win_rate": total(rounds, "won") / max(len(rounds), 1),
        "social_count": len(of_type(events, "social")),
        "purchase_count": len(of_type(events, "purchase")),
        "spend_total": spend(events),
        "recent_spend": spend(recent),
        **statistics("events", [sum(e["play"] for e in of_day) for of_day in daily]),
        **statistics("sessions", [session_days.count(each) for each in window]),
        **statistics("currency_earned", [sum(d for d in each if d > 0) for each in deltas]),
        **statistics("currency_spent", [-sum(d for d in each if d < 0) for each in deltas]),
        **{f"action:{name}": total(of_type(recent, name), "count") for name in actions},
    }


def ltv_features(events, days):
    """For the first `days` days, with sessions inferred from gaps."""
    first_day = min(map(day_of, events))
    daily = [[e for e in events if day_of(e) == first_day + age] for age in range(days)]
    week = [event for of_day in daily for event in of_day]
    rounds = [len(of_type(of_day, "round")) for of_day in daily]
    minutes = [(end - start) / 60 for start, end in gap_sessions(e for e in week if e["play"])]
    return {
        "spend_total": spend(week),
        "purchases": len(of_type(week, "purchase")),
        "active_days": sum(any(event["play"] for event in of_day) for of_day in daily),
        **statistics("daily_spend", list(map(spend, daily))),
        **statistics("daily_rounds", rounds),
        "daily_rounds_median": np.median(rounds),
        "daily_rounds_trend": np.polyfit(range(days), rounds, 1)[0] if days > 1 else 0,
        **statistics("session_minutes", minutes[:12] or [0]),
    }
