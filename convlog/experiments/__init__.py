"""Sends many recorded calls again with a change, checks the answers, and reports on them."""
