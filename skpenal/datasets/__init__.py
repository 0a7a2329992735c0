"""Simulators for the design that each method was made for."""
