"""Churn: labels, training rows, the trainer, and the study of Rothmeier et al."""
