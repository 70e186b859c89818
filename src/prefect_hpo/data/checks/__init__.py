"""Asks whether a table is sound, by what its study has seen before."""
