"""The command line: corpora, the training loop, objectives, metrics, baselines and plots."""
