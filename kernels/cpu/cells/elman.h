// The Elman cell, with tanh or ReLU.
#pragma once

#include "slots.h"

template <bool RELU>
struct ElmanCell {
    static constexpr int GATES = 1, SUMS = 1, ROTATION = 0, GRADS = 1, KEPT = 1;

    static INLINE void forward(Slots kept, vec& h, vec&) {
        h = kept[0] = RELU ? at_least(kept[0], vec{}) : tanh(kept[0]);
    }

    static INLINE void backward(Slots kept, Slots grads, vec& dh, vec&) {
        const vec h = kept[0];
        grads[0] = RELU ? (h <= 0.f ? vec{} : dh) : dh * (1.f - h * h);
        dh = vec{};
    }
};
