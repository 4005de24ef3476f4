// The time loop of every recurrent layer and every compiled cell, forward and backward.
//
// It owns the threads, the memory and the weights. What a step computes is a `Pass`: layer.h has those of the
// built-in layers, and scan.cpp that of a compiled cell. There is no limit on any size.
//
// Each thread takes a group of rows (schedule.h) through the whole sequence, so no step needs a barrier. Only
// the weight gradients join the threads, once, at the end. Where the rows are too few for that, they are one
// group, and the threads share the work within each step instead (team.h).
#pragma once

#include <list>

#include "schedule.h"
#include "weight.h"
#include "weight_gradient.h"

struct Sequence {
    int64_t threads;
    Format format;  // of the matrices that the products read
    int64_t T, B;
    const int64_t* lengths;
    int64_t reverse, backward;
    float* workspace;  // null if no backward pass follows
};

// What the loop must know of a cell to deal out its work.
struct CellSize {
    int64_t weights, recurrent_weights;  // in all its products; and the mean of those that run at each step
    int64_t grads;                       // the floats of their gradients, for one token
    int64_t other_work = 0;              // for one token, counted in multiply-adds
    int64_t row_threads = 1;             // that can share that work within one row, with a gain
    bool by_rows = false;                // whether each row is best taken through all steps alone
};

// One step of a group, or a chunk of steps. Its tokens are `count` rows in a run.
struct Span {
    const Group& group;
    Range steps;
    int64_t count;
    int64_t record, grad_record, chunk_row;  // the first, in arrays from `records`, `grad_records` and `chunks`
};

// In the order in which they are called. Backward, the chunks and their steps come last to first.
struct Pass {
    virtual bool shares_its_work() const { return false; }  // through `in_parts`, where threads share steps
    virtual bool prepares() const { return false; }
    virtual void prepare() {}  // by all threads
    virtual void begin(const Group&) {}
    virtual void before(const Span& chunk) {}
    virtual void step(const Span& step) = 0;
    virtual void after(const Span& chunk) {}
    virtual void end(const Group&) {}
    virtual void finish() {}  // by all threads, and only backward
};

class TimeLoop {
  public:
    enum Rate { EACH_STEP, EACH_CHUNK };
    // y = W · x, where x is in an array from `records`, and dy in one from `grad_records`.
    struct Matrix {
        const float* weight;  // null if this pass does not multiply by it
        float* gradient;      // null if it is not wanted
        WeightShape shape;
        Rate rate;
        Rows x, dy;
    };

    TimeLoop(Scratch& scratch, const Sequence& sequence, const CellSize& cell);

    // The loop packs the weight, and makes its gradient.
    const Weight& add_weight(const Matrix& matrix);
    void run(Pass&& pass);

    // A row for each token, which backward finds as forward left it. With no backward to come, only a chunk's.
    Rows records(int64_t width);
    // A row for each token, until the weights' gradients have read it.
    Rows grad_records(int64_t width);
    // A row for each token of a group's present chunk.
    Rows chunks(int64_t width) { return rows(schedule.group_count * schedule.chunk_capacity, width); }
    Rows rows(int64_t count, int64_t width) { return take_rows(scratch, count, width); }

    bool shares_steps() const { return threads > 1 && schedule.group_count == 1; }

    Scratch& scratch;
    const Sequence sequence;
    const int threads;
    const Schedule schedule;

  private:
    struct Entry {
        Weight weight;
        WeightGradient gradient;
        Rows x, dy;
    };

    void run(Pass& pass, const Group& group) const;
    Span span(const Group& group, Range chunk, Range steps) const;

    Workspace workspace;
    const int64_t copies;  // of each weight's gradient (weight_gradient.h), or 0
    bool shares_products = false;
    std::list<Entry> entries;
};
