"""Whole link graphs: reading and writing them, and replaying them in each order."""
