"""Criterion weights and rankings from review panels."""
