"""Metrics and logs for the commands that keep running. Neither names a tenant, a session or a user."""
