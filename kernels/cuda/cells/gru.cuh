// One unit of a GRU, after its matrix products. `lstm.cuh` describes the interface.

struct Cell {
  static constexpr int GATES = 3, KEPT = 5;
  static constexpr bool SPLIT = true;  // the reset gate scales from_h alone

  static DEVICE void forward(const float* from_x, const float* from_h, float, float& h, float&, float* kept) {
    const float r = sigmoid(from_x[0] + from_h[0]), z = sigmoid(from_x[1] + from_h[1]);
    const float n = fine_tanh(from_x[2] + r * from_h[2]);
    kept[0] = r, kept[1] = z, kept[2] = n, kept[3] = from_h[2], kept[4] = h;
    h = (1.f - z) * n + z * h;
  }

  static DEVICE float backward(const float* kept, float& dh, float&, float* dfrom_x, float* dfrom_h) {
    const float r = kept[0], z = kept[1], n = kept[2], hn = kept[3], h_old = kept[4];
    const float dn = dh * (1.f - z) * (1.f - n * n);
    dfrom_h[0] = dfrom_x[0] = dn * hn * r * (1.f - r);
    dfrom_h[1] = dfrom_x[1] = dh * (h_old - n) * z * (1.f - z);
    dfrom_x[2] = dn, dfrom_h[2] = dn * r;
    dh *= z;
    return 0.f;
  }
};
