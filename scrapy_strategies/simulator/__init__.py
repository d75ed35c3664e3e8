"""Replaying a link graph through the real frontier, to see what each order would do."""
