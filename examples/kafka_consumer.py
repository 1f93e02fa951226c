"""Act on CRM decisions with nothing but kafka-python.

PLAYCAST_KAFKA=localhost:9092 python examples/kafka_consumer.py
"""

import json
import os
from typing import Any

from kafka import KafkaConsumer

NAMESPACE = os.environ.get("PLAYCAST_NAMESPACE", "playcast")


def send_offer(decision: dict[str, Any]) -> None:
    """Call your CRM here, with `decision["id"]` as its idempotency key."""
    print(decision["player_id"], decision["transition"], decision["offer"], flush=True)


def main() -> None:
    consumer = KafkaConsumer(
        f"{NAMESPACE}.crm",
        bootstrap_servers=os.environ.get("PLAYCAST_KAFKA", "localhost:9092"),
        group_id=f"{NAMESPACE}.example-offers",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    )
    while True:
        for records in consumer.poll(timeout_ms=1000).values():
            for record in records:
                decision = json.loads(record.value)
                is_history = "playcast-replayed" in dict(record.headers)
                if not (is_history or decision["holdout"]):
                    send_offer(decision)
        # Only after the work: a crash then repeats a decision instead of losing it.
        consumer.commit()


if __name__ == "__main__":
    main()
