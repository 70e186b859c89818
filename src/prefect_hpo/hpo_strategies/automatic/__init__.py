"""The default strategy, which suits itself to the model, the table and the budget."""
