"""All that turns raw rows into a model's inputs and its outputs into answers.

This folder is saved with every model and runs where prefect-hpo is not installed. So its imports
are relative and stay inside it, and what it works from is plain data.
"""
