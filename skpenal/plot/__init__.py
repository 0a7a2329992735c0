"""Displays, on matplotlib."""
