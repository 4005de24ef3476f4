// Threads that share the work within a step, which lasts only microseconds.
//
// Starting OpenMP's team takes a microsecond or two each time. So a loop keeps its team: the first thread runs
// the loop, and the others spin until it posts a part of some work to each. A part that its thread has not taken
// by the time the first is done with its own is taken back, so a thread that has lost its core delays nobody.
// What a part computes does not depend on who takes it.
#pragma once

#include <sched.h>

#include <atomic>

#include "runtime.h"

class Team {
  public:
    explicit Team(int size) : posts(size) {}
    int64_t size() const { return posts.size(); }

    template <class Work>
    void run(int64_t parts, const Work& work) {
        static_assert(sizeof(Work) <= sizeof(Post::work) && std::is_trivially_destructible_v<Work>);
        for (int64_t i = 1; i < parts; ++i) {
            posts[i].run = [](const void* work, Part part) { (*static_cast<const Work*>(work))(part); };
            new (posts[i].work) Work(work);
            posts[i].part = {i, parts};
            posts[i].state.store(POSTED, std::memory_order_release);
        }
        work(Part{0, parts});
        for (int64_t i = 1; i < parts; ++i) take(posts[i]);
        for (int64_t i = 1; i < parts; ++i)
            for (int spins = 0; posts[i].state.load(std::memory_order_acquire) != IDLE; ++spins) wait(spins);
    }

    void help(int thread) {
        for (int spins = 0; !dismissed.load(std::memory_order_relaxed);) {
            if (take(posts[thread])) spins = 0;
            else wait(spins += spins < PATIENCE);
        }
    }

    void dismiss() { dismissed = true; }

  private:
    enum State { IDLE, POSTED, TAKEN };
    struct alignas(128) Post {
        std::atomic<State> state{IDLE};
        void (*run)(const void* work, Part part);
        Part part;
        alignas(16) char work[96];  // a copy: each pointer into another core's cache costs a wait
    };

    static bool take(Post& post) {
        State posted = POSTED;
        if (post.state.load(std::memory_order_relaxed) != POSTED || !post.state.compare_exchange_strong(posted, TAKEN)) return false;
        post.run(post.work, post.part);
        post.state.store(IDLE, std::memory_order_release);
        return true;
    }

    static constexpr int PATIENCE = 2000;  // spins, after which a thread offers its core to others
    static void wait(int spins) {
        if (spins >= PATIENCE) sched_yield();
#if defined(__SSE__)
        _mm_pause();
#endif
    }

    std::vector<Post> posts;
    std::atomic<bool> dismissed{false};
};

inline thread_local Team* kept_team = nullptr;  // of the thread that leads it

// Runs `loop` on the calling thread, and keeps a team at hand for its calls of `in_parts`.
template <class Loop>
void with_team(int threads, Loop loop) {
    if (threads == 1) return in_parallel(1, loop);
    Team team(threads);
    in_parallel(threads, [&] {
        if (thread_index() > 0) return team.help(thread_index());
        kept_team = &team;
        loop();
        kept_team = nullptr;
        team.dismiss();
    });
}

// Calls work(part) for each of so many parts, side by side. The caller is alone, or leads a team no smaller.
template <class Work>
void in_parts(int64_t parts, const Work& work) {
    if (parts <= 1) return work(Part{0, 1});
    if (kept_team) return kept_team->run(std::min(parts, kept_team->size()), work);
    in_parallel(parts, [&] { work(Part{thread_index(), team_size()}); });
}
