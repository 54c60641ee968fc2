"""Runs clusters of real processes and observes them from outside, for tests and scripts alike."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
