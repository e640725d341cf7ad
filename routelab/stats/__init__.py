"""Intervals, paired comparisons and factorial effects."""
