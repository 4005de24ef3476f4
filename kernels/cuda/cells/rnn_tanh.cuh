// One unit of an Elman cell with tanh. `lstm.cuh` describes the interface.

struct Cell {
  static constexpr int GATES = 1, KEPT = 1;
  static constexpr bool SPLIT = false;

  static DEVICE void forward(const float* from_x, const float* from_h, float, float& h, float&, float* kept) {
    h = fine_tanh(from_x[0] + from_h[0]);
    kept[0] = 1.f - h * h;
  }

  static DEVICE float backward(const float* kept, float& dh, float&, float* dfrom_x, float* dfrom_h) {
    dfrom_h[0] = dfrom_x[0] = dh * kept[0];
    dh = 0.f;
    return 0.f;
  }
};
