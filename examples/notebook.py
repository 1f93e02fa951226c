"""From a frame of events to the players worth winning back.

playcast simulate --players 3000 --days 90 --out game.parquet
python examples/notebook.py game.parquet
"""

import sys

import polars as pl

from playcast import api

events = api.read(sys.argv[1])
print(events.group_by("type").len().sort("len", descending=True))

trained = api.train(events, ltv_horizon=30)
print(*trained.findings.verdicts, sep="\n")

players = api.score(events, trained).join(api.features(events), on="player_id")
at_risk = players.filter(~pl.col("lapsed"), pl.col("churn_probability") > 0.5)
print(at_risk.top_k(5, by="spend_total").select("player_id", "churn_probability", "spend_total"))
