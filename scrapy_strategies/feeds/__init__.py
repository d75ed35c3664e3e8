"""Keeping the items of a saved job in its feeds, through any stop."""
