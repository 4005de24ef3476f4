// Reports the most scratch memory that any call on this thread has taken since the last report.
#include "runtime.h"

namespace {

struct Call {
    int64_t threads, *peak;
};

void run(const Call& call, Scratch& scratch) { *call.peak = std::exchange(scratch.peak, 0); }

}  // namespace

EXPORT(scratch_peak, run)
