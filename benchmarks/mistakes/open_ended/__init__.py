"""Mistakes in relations that no statistic shows, and runs that invite a guess."""
