"""Strategies that stop weak trials early."""
