"""Penalised Cox models."""
