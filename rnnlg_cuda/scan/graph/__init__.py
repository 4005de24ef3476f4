"""One step as a typed graph of a few primitives: how it is built, checked, differentiated and interpreted."""
