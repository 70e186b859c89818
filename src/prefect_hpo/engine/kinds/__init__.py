"""The kinds of search. Each says how its study is planned, and what becomes of its winner."""
