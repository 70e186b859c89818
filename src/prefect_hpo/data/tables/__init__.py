"""The parts of `read_table`: fetching a source, finding its table, and typing the columns."""
