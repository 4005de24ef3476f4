"""What baselines share, and the two that programs can open: `knn` and `template`."""
