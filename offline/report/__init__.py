"""Self-contained HTML reports, and the vocabulary that trainers write them in."""
