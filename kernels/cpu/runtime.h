// What every entry point needs: scratch memory, a team of threads, and the calling convention.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <new>
#include <vector>
#if defined(__linux__)
#include <sys/mman.h>
#endif
#if defined(__SSE__)
#include <xmmintrin.h>
#endif

#include "simd.h"

// Internal rows are whole cache lines on every instruction set, so Python can size a workspace.
constexpr int64_t LINE = 16;
constexpr int64_t padded(int64_t n) { return (n + LINE - 1) / LINE * LINE; }
// A row stride of an odd number of lines, so that a column does not fall into a few cache sets.
constexpr int64_t staggered(int64_t n) { return padded(n) | LINE; }

// Copies n floats, or zeros if there is no source, and zeros up to the next whole line.
INLINE void copy_padded(float* to, const float* from, int64_t n) {
    for (int64_t j = 0; j < padded(n); j += LANES) at(to + j) = from && j < n ? load(from + j, n - j) : vec{};
}

template <class T>
INLINE T* row_of(T* matrix, int64_t row, int64_t width) { return matrix ? matrix + row * width : nullptr; }

// For a large block that is about to be written. It then faults in sooner, and is read up to twice as fast.
inline void prefer_huge_pages(void* block, size_t bytes) {
#if defined(MADV_HUGEPAGE)
    constexpr uintptr_t HUGE_PAGE = 2 << 20;
    const uintptr_t first = (uintptr_t(block) + HUGE_PAGE - 1) & -HUGE_PAGE, end = (uintptr_t(block) + bytes) & -HUGE_PAGE;
    if (block && first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

// Uninitialised memory that lasts until the entry point returns. The calling thread takes it, outside
// parallel regions. It is kept for the next call, because touching fresh pages costs more than a small kernel.
class Scratch {
  public:
    template <class T = float>
    T* take(int64_t count) {
        const size_t bytes = (count * sizeof(T) / 64 + 1) * 64;
        used += bytes;
        void* const block = used <= capacity ? kept + used - bytes : extra.emplace_back(std::aligned_alloc(64, bytes));
        if (!block) throw std::bad_alloc();
        return static_cast<T*>(poisoned ? std::memset(block, 0xff, bytes) : block);
    }

    template <class T = float>
    T* zeros(int64_t count) { return static_cast<T*>(std::memset(take<T>(count), 0, count * sizeof(T))); }

    void release() {
        for (void* block : extra) std::free(block);
        extra.clear();
        if (used > capacity && used <= MOST_KEPT) {
            std::free(kept);
            kept = static_cast<char*>(std::aligned_alloc(64, used));
            capacity = kept ? used : 0;
            prefer_huge_pages(kept, capacity);
        }
        peak = std::max(peak, std::exchange(used, 0));
        poisoned = false;
    }

    bool poisoned = false;  // with NaN, so that a read before a write shows
    size_t peak = 0;  // of any one call, for the benchmarks

    ~Scratch() { std::free(kept); }

  private:
#if defined(__SANITIZE_ADDRESS__)
    static constexpr size_t MOST_KEPT = 0;  // separate allocations, so that the sanitizer sees each one's end
#else
    static constexpr size_t MOST_KEPT = size_t(128) << 20;
#endif
    char* kept = nullptr;
    size_t capacity = 0, used = 0;
    std::vector<void*> extra;
};

// The memory that forward leaves for backward: one line of notes, then arrays, in the order taken.
class Workspace {
  public:
    explicit Workspace(float* memory) : start(memory) {}
    explicit operator bool() const { return start; }
    float& note() const { return *start; }
    float* take(int64_t count) { return start + std::exchange(used, used + count); }

  private:
    float* start;
    int64_t used = LINE;
};

// Threads come from the OpenMP runtime that PyTorch has loaded, so the two never compete, and the compiler needs
// no OpenMP of its own. GNU's, LLVM's and Intel's all have these entry points. With none, there is one thread.
struct OpenMp {
    template <class Function>
    static Function* find(const char* name) { return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name)); }

    void (*const parallel)(void (*)(void*), void*, unsigned, unsigned) = find<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
    void (*const barrier)() = find<void()>("GOMP_barrier");
    int (*const thread_index)() = find<int()>("omp_get_thread_num");
    int (*const team_size)() = find<int()>("omp_get_num_threads");
};
inline const OpenMp openmp;

INLINE int thread_index() { return openmp.parallel ? openmp.thread_index() : 0; }
INLINE int team_size() { return openmp.parallel ? openmp.team_size() : 1; }

INLINE void barrier() {
    if (openmp.parallel) openmp.barrier();
}

// Deals out the tasks from 0 to `count`, `grain` at a time, to whichever of a team's threads is free.
class Tasks {
  public:
    explicit Tasks(int64_t count, int64_t grain = 1) : count(count), grain(grain) {}

    // Returns once the whole team has finished.
    template <class Work>
    void each(Work work) {
        for (int64_t first; (first = __sync_fetch_and_add(&next, grain)) < count;)
            for (int64_t task = first; task < std::min(count, first + grain); ++task) work(task);
        barrier();
    }

  private:
    const int64_t count, grain;
    int64_t next = 0;  // under -fmax-type-align, a std::atomic of this size would need libatomic
};

// Waking a thread pays only if it gets a few microseconds of multiply-adds.
INLINE int threads_for(int64_t allowed, double multiply_adds) {
    return multiply_adds < 4e5 ? 1 : int(allowed);
}

struct Range {
    int64_t begin, end;
    int64_t size() const { return end - begin; }
};

// One of the parts into which some work is cut.
struct Part {
    int64_t index, count;

    // Its share of [0, size), cut at multiples of `grain`.
    Range of(int64_t size, int64_t grain = 1) const {
        if (count == 1) return {0, size};
        const int64_t grains = (size + grain - 1) / grain;
        return {std::min(size, grains * index / count * grain), std::min(size, grains * (index + 1) / count * grain)};
    }
};

// This thread's share.
INLINE Range share(int64_t size, int64_t grain = 1) { return Part{thread_index(), team_size()}.of(size, grain); }

INLINE void clear_share(float* to, int64_t count) {
    const Range mine = share(count, LINE);
    if (to) clear(to + mine.begin, mine.size());
}

// Whether this thread's larger products may round their operands to bfloat16. A team inherits it.
inline thread_local bool rounding_products = false;

// While it lasts, this thread takes subnormal numbers for zero, or does not.
class Flushing {
  public:
#if defined(__SSE__)
    explicit Flushing(bool on) : control(_mm_getcsr()) { _mm_setcsr(on ? control | BITS : control & ~BITS); }
    ~Flushing() { _mm_setcsr(control); }

  private:
    static constexpr unsigned BITS = 0x8040;
    const unsigned control;
#else
    explicit Flushing(bool) {}
#endif
};

// Runs `work` on each thread of a team.
// Subnormals count as zero meanwhile: closed gates make many, and x86 handles them slowly.
template <class Work>
void in_parallel(int threads, Work work) {
    const auto flushing = [&]() __attribute__((noinline)) {
        const Flushing flushed(true);
        work();
    };
    if (threads == 1 || !openmp.parallel) return flushing();  // with no team, so that the work may start its own
    const bool rounding = rounding_products;
    auto member = [&] {
        const bool before = std::exchange(rounding_products, rounding);
        flushing();
        rounding_products = before;
    };
    openmp.parallel([](void* given) { (*static_cast<decltype(member)*>(given))(); }, &member, threads, 0);
}

inline thread_local Scratch thread_scratch;

template <class Call>
int enter(void (*function)(const Call&, Scratch&), const void* words, int64_t count) {
    if (count * sizeof(int64_t) != sizeof(Call)) return 2;
    int status = 0;
    try {
        function(*static_cast<const Call*>(words), thread_scratch);
    } catch (const std::bad_alloc&) {
        status = 1;
    }
    thread_scratch.release();
    return status;
}

#define EXPORT(name, function)                                                                           \
    extern "C" __attribute__((visibility("default"))) int rnnlg_##name(const void* words, int count) {     \
        return enter(function, words, count);                                                            \
    }

INLINE int64_t length_of(const int64_t* lengths, int64_t row, int64_t limit) {
    return lengths ? std::clamp<int64_t>(lengths[row], 0, limit) : limit;
}
