"""Longer jobs than those of the main comparison: snapshots, MERGE, backfills, epochs and CSV."""
