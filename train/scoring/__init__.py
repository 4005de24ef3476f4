"""Metrics that several families share."""
