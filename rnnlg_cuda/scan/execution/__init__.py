"""Runs a compiled cell: the work ahead of the loop, the launch, and what follows it."""
