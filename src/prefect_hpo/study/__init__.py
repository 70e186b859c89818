"""What a study is: its file, search space and models, and the records of a search."""
