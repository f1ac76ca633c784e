"""Runs graphs in which some sizes depend on values, or that have branches and loops over such."""
