"""Experiments: plan many trials, run them, score their solutions, summarise and store."""
