"""Turns graphs and single operators into work, and runs it."""
