"""Strategies that breed configurations from the good ones so far."""

STRATEGIES: dict[str, tuple[str, str]] = {}
