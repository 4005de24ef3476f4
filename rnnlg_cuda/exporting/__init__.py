"""Writes a cell as one C file. `files.export` is the way in."""
