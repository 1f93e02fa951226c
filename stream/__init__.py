"""The pipeline driven from Kafka, with state in Redis."""
