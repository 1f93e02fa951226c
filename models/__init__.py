"""Model files, inference, the batch pipeline, decision rules and drift monitors."""
