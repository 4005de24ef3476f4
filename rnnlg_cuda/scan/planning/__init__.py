"""From a graph to loops, products and the memory that they use."""
