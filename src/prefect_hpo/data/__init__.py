"""Reading tables, column roles, row identities and splits."""
