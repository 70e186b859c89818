"""Unattended retuning: the flow, its schedules and deployments, its events and status."""
