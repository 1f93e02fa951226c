"""The `playcast` commands and their settings."""
