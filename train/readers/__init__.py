"""Readers of files that several families share, and downloads."""
