#include "time_loop.h"

#include "team.h"

namespace {

int64_t count_groups(const Sequence& n, const CellSize& cell, int threads) {
    // Backward must group the rows as forward did, even if the thread count has changed.
    if (n.backward) return Workspace(n.workspace).note();
    // A thread with few rows of a large layer, or one step, would wait for the weights, all of which it must read.
    const bool large = cell.recurrent_weights >= (n.format == INT8 ? 1 << 19 : 1 << 17);
    if (large && (n.B < 12 * threads || n.T == 1)) return 1;
    if (2 * n.B <= std::min<int64_t>(threads, cell.row_threads)) return 1;
    return cell.by_rows ? n.B : std::min<int64_t>(threads, n.B);
}

// A cell with no products gains nothing from chunks, and its records then stay in the cache.
int64_t chunk_tokens(const CellSize& cell) { return cell.weights ? CHUNK_TOKENS : 1; }

// Each group has its own copy of the weights' gradients, if those take less room than all tokens' would.
int64_t count_copies(const TimeLoop& loop, const CellSize& cell) {
    const Schedule& schedule = loop.schedule;
    if (loop.shares_steps() || schedule.tokens <= CHUNK_TOKENS) return 0;
    return (schedule.group_count - 1) * cell.weights <= schedule.tokens * cell.grads ? schedule.group_count : 0;
}

}  // namespace

TimeLoop::TimeLoop(Scratch& scratch, const Sequence& n, const CellSize& cell)
    : scratch(scratch), sequence(n), threads(threads_for(n.threads, double(n.T) * n.B * (cell.weights + cell.other_work))),
      schedule(scratch, n.T, n.B, n.lengths, n.reverse, count_groups(n, cell, threads), chunk_tokens(cell)),
      workspace(n.workspace), copies(count_copies(*this, cell)) {
    if (workspace && !n.backward) workspace.note() = schedule.group_count;
}

Rows TimeLoop::records(int64_t width) {
    if (!workspace) return chunks(width);
    return {workspace.take(schedule.tokens * staggered(width)), staggered(width)};
}

Rows TimeLoop::grad_records(int64_t width) {
    if (!sequence.backward) return rows(0, width);
    return copies ? chunks(width) : rows(schedule.tokens, width);
}

const Weight& TimeLoop::add_weight(const Matrix& m) {
    const int64_t products = m.rate == EACH_STEP ? schedule.groups[0].steps : parts(schedule.tokens, CHUNK_TOKENS);
    const PackedWeight::Use use = sequence.backward ? PackedWeight::BACKWARD : PackedWeight::FORWARD;
    const Usage usage{sequence.format, use, schedule.tokens, products, threads, shares_steps()};
    entries.push_back({{scratch, m.weight, m.shape, usage}, {scratch, m.gradient, m.shape, copies}, m.x, m.dy});
    shares_products |= m.rate == EACH_STEP && entries.back().weight.repays_a_team();
    return entries.back().weight;
}

void TimeLoop::run(Pass&& pass) {
    const auto prepare = [&] {
        for (const Entry& entry : entries) entry.weight.pack();
        pass.prepare();
    };
    const auto finish = [&] {
        for (const Entry& entry : entries) entry.gradient.finish(schedule.tokens, entry.dy, entry.x);
        pass.finish();
    };
    if (shares_steps()) {
        const bool packs = std::any_of(entries.begin(), entries.end(), [](const Entry& e) { return e.weight.needs_packing(); });
        in_parallel(packs || pass.prepares() ? threads : 1, prepare);
        with_team(shares_products || pass.shares_its_work() ? threads : 1, [&] { run(pass, schedule.groups[0]); });
        if (sequence.backward) in_parallel(threads, finish);
        return;
    }
    in_parallel(threads, [&] {
        prepare();
        barrier();
        schedule.each_own_group([&](const Group& group) { run(pass, group); });
        if (!sequence.backward) return;
        barrier();
        finish();
    });
}

void TimeLoop::run(Pass& pass, const Group& group) const {
    const bool backward = sequence.backward;
    for (const Entry& entry : entries) entry.gradient.begin(group.index);
    pass.begin(group);
    for (int64_t done = 0; done < group.steps;) {
        const Range steps = backward ? group.chunk_until(group.steps - done) : group.chunk_from(done);
        const Span chunk = span(group, steps, steps);
        pass.before(chunk);
        for (int64_t i = 0; i < steps.size(); ++i) {
            const int64_t step = backward ? steps.end - 1 - i : steps.begin + i;
            pass.step(span(group, steps, {step, step + 1}));
        }
        pass.after(chunk);
        if (backward)
            for (const Entry& entry : entries)
                entry.gradient.add(group.index, chunk.count, entry.dy.from(chunk.grad_record), entry.x.from(chunk.record));
        done += steps.size();
    }
    pass.end(group);
}

Span TimeLoop::span(const Group& group, Range chunk, Range steps) const {
    const int64_t token = group.token[steps.begin], count = group.token[steps.end] - token;
    const int64_t chunk_row = group.index * schedule.chunk_capacity + token - group.token[chunk.begin];
    return {group, steps, count, workspace ? token : chunk_row, copies ? chunk_row : token, chunk_row};
}
