"""The pipeline driven from files: history, training, evaluation and the simulator."""
