"""Player state: the record, the fold, the calendar and the features."""
