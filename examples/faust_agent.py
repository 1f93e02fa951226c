"""Follow the ad exclusions with a Faust agent.

PLAYCAST_KAFKA=localhost:9092 python examples/faust_agent.py
"""

import json
import os

import faust

NAMESPACE = os.environ.get("PLAYCAST_NAMESPACE", "playcast")

app = faust.App(
    f"{NAMESPACE}.example-ads",
    broker=f"kafka://{os.environ.get('PLAYCAST_KAFKA', 'localhost:9092')}",
    topic_disable_leader=True,
    web_enabled=False,
)
# Raw, or Faust would take a forgotten player's empty value for bad JSON.
exclusions = app.topic(f"{NAMESPACE}.ad_exclusion", key_serializer="raw", value_serializer="raw")


@app.agent(exclusions)
async def tell_the_ad_server(stream: faust.StreamT[bytes]) -> None:
    async for player, value in stream.items():
        excluded = bool(value) and json.loads(value)["excluded"]
        print(player.decode(), "no ads" if excluded else "ads", flush=True)


if __name__ == "__main__":
    # The `faust worker` command would open a web server on every interface regardless.
    worker = faust.Worker(app, loglevel="warning", redirect_stdouts=False)
    worker.spinner = None
    worker.execute_from_commandline()
