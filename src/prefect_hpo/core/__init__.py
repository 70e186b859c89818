"""The records that every layer shares: jobs, the ledger, the problem, its space and errors."""
