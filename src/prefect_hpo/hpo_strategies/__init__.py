"""The search loop and the algorithms. Nothing here does I/O or reads a clock."""
