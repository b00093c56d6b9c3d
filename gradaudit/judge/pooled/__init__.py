"""Tests of many entries at once, for faults that are within the rounding of each one."""
