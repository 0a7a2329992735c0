"""Penalised generalised linear models."""
