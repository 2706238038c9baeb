"""Runs a copy of the user's graph that also measures, where that is shown to be harmless."""
