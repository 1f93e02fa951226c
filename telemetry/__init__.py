"""The event schema, vendor formats, column mappings and file readers."""
