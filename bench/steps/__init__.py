"""Steps from other people's libraries, which the benchmark `other_cells` and its test run through `Scan`."""
