"""Saved models and runs. The format is described in docs/production.md."""
