"""The HTTP interface of the worker."""
