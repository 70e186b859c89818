"""Strategies that breed configurations from the good ones so far."""
