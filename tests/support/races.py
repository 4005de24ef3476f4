"""Finds races in generated Triton, from the addresses that the interpreter loads and stores.

Nothing orders two programs of a launch. Within a program, only a barrier orders two uses of an address, since
any thread may make either. The one exception is a store straight after the load that it adds to.
"""

import numpy as np

NOBODY, SEVERAL = -1, -2


class Race(Exception):
    pass


class Shadow:
    """Of one launch. For each word: the program, and the span between its barriers, of its last use."""

    def __init__(self):
        self.arrays, self.span, self.latest = {}, 0, None

    def barrier(self):
        self.span += 1

    def note(self, extent, addresses, program, verb):
        start, end = extent
        if extent not in self.arrays:
            self.arrays[extent] = np.full((4, (end - start) // 2), NOBODY)
        writer, written, reader, read = self.arrays[extent]
        at = (addresses.astype(np.int64) - start) // 2
        if ((writer[at] != NOBODY) & ((writer[at] != program) | (written[at] == self.span))).any():
            raise Race(f"a {verb} races with a store")
        if verb == "load":
            reader[at] = np.where((reader[at] == NOBODY) | (reader[at] == program), program, SEVERAL)
            self.latest = addresses, read[at]
            read[at] = self.span
            return
        adds = self.latest is not None and np.array_equal(self.latest[0], addresses)
        spans, self.latest = self.latest[1] if adds else read[at], None
        if ((reader[at] != NOBODY) & ((reader[at] != program) | (spans == self.span))).any():
            raise Race("a store races with a load")
        if len(np.unique(at)) < len(at):
            raise Race("a store has two lanes at one address")
        writer[at], written[at] = program, self.span
