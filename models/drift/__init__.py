"""Drift: each day's close is reduced to a summary, and a monitor turns summaries into alerts."""
