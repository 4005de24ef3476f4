"""From a Python cell to a list of ATen operations, and to the conditions under which that list holds."""
