"""Studies made ready to run, one kind of plan a file."""
