// What a cell is. Each token has a row of slots, each H floats (padded), and a cell sees one vector of each.
//
//   GATES     blocks in each weight matrix
//   SUMS      slots that the matrix products fill: W_ih's product goes to the first GATES of them, with gate
//             g in slot (g + ROTATION) % GATES, and W_hh's is added to the last GATES, in order
//   KEPT      slots left for the backward pass, which `forward` may overwrite as it likes
//   GRADS     slots that `backward` fills, starting with the gradients of the sums
//
//   forward(kept, h, c)             moves the state on one step
//   backward(kept, grads, dh, dc)   leaves in dh and dc what reaches the old state other than through W_hh
#pragma once

#include "../simd.h"

struct Slots {
    float* first;
    int64_t stride;
    INLINE vec& operator[](int slot) const { return at(first + slot * stride); }
};
