"""Strategies that learn nothing from results."""
