"""From a plan to source code. Nothing here knows of torch."""
