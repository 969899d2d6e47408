// Defines the two matrix products of a fused attention. In each, a warp multiplies 16 rows of one
// tile in shared memory by the whole of another. It does so either with ordinary arithmetic or in
// TF32 on the tensor cores, which divide the result among the threads in different ways. No other
// code depends on that division.
#pragma once

#include <concepts>
#include <cstddef>

#include "lamina/backend/cuda/quads.hpp"
#include "lamina/backend/cuda/tensor_cores.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

inline constexpr int warp_rows = 16;

// A block owns `Rows` positions, and goes through the positions of the other operand `Columns` at a
// time. A tile of features has `Width` of them for each position, and a tile of scores is `Rows` by
// `Columns`. The strides keep all the accesses below free of bank conflicts.
template <concepts::Scalar T, int Rows, int Columns, int Width>
  requires(Rows % warp_rows == 0 && Columns % 32 == 0 && Width % 32 == 0)
struct Tiling {
  using Scalar = T;
  static constexpr int rows = Rows;
  static constexpr int columns = Columns;
  static constexpr int width = Width;
  static constexpr int stride = Width + 4;
  static constexpr int score_stride = Columns + 8;
  // This many threads compute one product.
  static constexpr int team = Rows / warp_rows * warp_threads;
  // These are the numbers of elements in the three kinds of tile.
  static constexpr int row_tile = Rows * stride;
  static constexpr int column_tile = Columns * stride;
  static constexpr int score_tile = Rows * score_stride;
};

template <class S>
concept AttentionTiling = requires { typename S::Scalar; } && S::team > 0;

// A thread's place in its warp's product.
struct ProductLane {
  int lane;
  bool tensor_cores;

  // With ordinary arithmetic, the lanes form 4 rows and 8 columns. A 16-byte load from shared
  // memory is twice as fast if lanes i and i ^ 1, or i and i ^ 2, have the same address.
  LAMINA_DEVICE int row() const { return (lane & 1) | (lane >> 4 << 1); }
  LAMINA_DEVICE int column() const { return lane >> 1 & 7; }
  // These are the coordinates that tensor_cores.hpp uses.
  LAMINA_DEVICE int g() const { return lane >> 2; }
  LAMINA_DEVICE int t() const { return lane & 3; }

  // Returns this thread's part of the tensor cores' left operand, from two columns of two rows. The
  // lane's index goes into bits that they ignore. Without that, nvcc rounds the numbers where they
  // were loaded, and gathers the four registers again for every instruction.
  LAMINA_DEVICE Pack<Word, 4> left_operand(float upper0, float upper1, float lower0,
                                           float lower1) const {
    const auto word = [&](float value) { return to_tf32(value) | static_cast<Word>(lane); };
    return {{word(upper0), word(lower0), word(upper1), word(lower1)}};
  }
};

// Computes scores = a b^T, where a and b are tiles of features.
template <AttentionTiling S, concepts::Scalar T = typename S::Scalar>
class ScoreProduct {
 public:
  // Sums the terms of the first `depth` features, after which the tiles must have zeros. If
  // `accumulate` is set, the sums start from what this warp stored in `scores` before.
  LAMINA_DEVICE static void compute(ProductLane at, const T* a, const T* b, int depth, T* scores,
                                    bool accumulate) {
    if constexpr (std::same_as<T, float>) {
      if (at.tensor_cores) {
        const int first = at.g() * S::stride + 8 * at.t();
        in_tf32(at, a + first, b + first, depth, scores + at.g() * S::score_stride + 2 * at.t(),
                accumulate);
        return;
      }
    }
    in_full(a + at.row() * S::stride, b + at.column() * S::stride, depth,
            scores + at.row() * S::score_stride + at.column(), accumulate);
  }

 private:
  static constexpr int count = S::columns / 8;

  LAMINA_DEVICE static void in_full(const T* a, const T* b, int depth, T* scores, bool accumulate) {
    T sums[std::size_t{count}][4] = {};
    const auto place = [&](int i) { return scores + i % 4 * 4 * S::score_stride + i / 4 * 8; };
    if (accumulate) {
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 4 * count; ++i) sums[i / 4][i % 4] = *place(i);
    }
    LAMINA_DEVICE_LOOP
    for (int k = 0; k < depth; k += 4) {
      Quad<T> left[4];
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 4; ++i) left[i] = Quad<T>::load(a + 4 * i * S::stride + k);
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < count; ++j) {
        const auto right = Quad<T>::load(b + 8 * j * S::stride + k);
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < 4; ++i) sums[j][i] = add_dot(sums[j][i], left[i], right);
      }
    }
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 4 * count; ++i) *place(i) = sums[i / 4][i % 4];
  }

  // The order of a sum's terms is free, so a thread takes 8 adjacent features of every 32.
  LAMINA_DEVICE static void in_tf32(ProductLane at, const T* a, const T* b, int depth, T* scores,
                                    bool accumulate) {
    Quad<T> sums[std::size_t{count}] = {};
    T* const below = scores + 8 * S::score_stride;
    if (accumulate) {
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < count; ++j) {
        sums[j] = Quad<T>{{scores[8 * j], scores[8 * j + 1], below[8 * j], below[8 * j + 1]}};
      }
    }
    LAMINA_DEVICE_LOOP
    for (int k = 0; k < depth; k += k % 8 == 0 ? 4 : 28) {
      const auto upper = Quad<T>::load(a + k);
      const auto lower = Quad<T>::load(a + 8 * S::stride + k);
      const auto first = at.left_operand(upper[0], upper[1], lower[0], lower[1]);
      const auto second = at.left_operand(upper[2], upper[3], lower[2], lower[3]);
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < count; ++j) {
        const auto right = Quad<T>::load(b + 8 * j * S::stride + k);
        multiply_add<Precision::tf32>(sums[j], first, {{to_tf32(right[0]), to_tf32(right[1])}});
        multiply_add<Precision::tf32>(sums[j], second, {{to_tf32(right[2]), to_tf32(right[3])}});
      }
    }
    LAMINA_DEVICE_UNROLL
    for (int j = 0; j < count; ++j) {
      Pack<T, 2>{{sums[j][0], sums[j][1]}}.store(scores + 8 * j);
      Pack<T, 2>{{sums[j][2], sums[j][3]}}.store(below + 8 * j);
    }
  }
};

// Computes features = a b, where a is a tile of scores and b is a tile of features. The result
// stays in registers.
template <AttentionTiling S, concepts::Scalar T = typename S::Scalar>
class FeatureProduct {
 public:
  LAMINA_DEVICE explicit FeatureProduct(ProductLane at) : at_(at) {}

  // Adds the terms of the first `length` rows of b. Up to the next multiple of 16, both tiles must
  // have zeros after those.
  LAMINA_DEVICE void add(const T* a, const T* b, int length) {
    if constexpr (std::same_as<T, float>) {
      if (at_.tensor_cores) {
        add_in_tf32(a + at_.g() * S::score_stride + 2 * at_.t(),
                    b + 2 * at_.t() * S::stride + 4 * at_.g(), length);
        return;
      }
    }
    add_in_full(a + at_.row() * S::score_stride, b + 4 * at_.column(), length);
  }

  // Multiplies each row by a factor. The factors are `S::score_stride` elements apart.
  LAMINA_DEVICE void scale_rows(const T* factors) {
    Quad<T> own;
    LAMINA_DEVICE_UNROLL
    for (int i = 0; i < 4; ++i) own[i] = factors[row_of(i) * S::score_stride];
    if (at_.tensor_cores) {
      LAMINA_DEVICE_UNROLL
      for (int i = 0; i < 4 * count; ++i) sums_[i / 4][i % 4] *= own[i % 4];
    } else {
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < count; ++j) sums_[j] = scaled(sums_[j], own[j % 4]);
    }
  }

  // Writes the result to the warp's rows of a tile of features.
  LAMINA_DEVICE void store(T* features) const {
    if (at_.tensor_cores) {
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < count; ++j) {
        Quad<T> quad;
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < 4; ++i) quad[i] = sums_[j / 4 * 4 + i][j % 4];
        quad.store(features + row_of(j % 4) * S::stride + j / 4 * 32 + 8 * at_.t() + j % 2 * 4);
      }
    } else {
      LAMINA_DEVICE_UNROLL
      for (int j = 0; j < count; ++j) {
        sums_[j].store(features + row_of(j % 4) * S::stride + j / 4 * 32 + 4 * at_.column());
      }
    }
  }

 private:
  static constexpr int count = S::width / 8;
  // One turn of a loop covers this many rows of b.
  static constexpr int step = S::width == 32 ? 8 : 4;

  // Of every 32 columns, a thread has four quads of results. This returns the row of quad i.
  LAMINA_DEVICE int row_of(int i) const {
    return at_.tensor_cores ? at_.g() + i / 2 * 8 : at_.row() + 4 * i;
  }

  LAMINA_DEVICE void add_in_full(const T* a, const T* b, int length) {
    LAMINA_DEVICE_LOOP
    for (int first = 0; first < length; first += step) {
      LAMINA_DEVICE_UNROLL
      for (int k = 0; k < step; k += 4) {
        Quad<T> left[4];
        LAMINA_DEVICE_UNROLL
        for (int i = 0; i < 4; ++i) {
          left[i] = Quad<T>::load(a + 4 * i * S::score_stride + first + k);
        }
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < count; ++j) {
          const auto right = Quad<T>::load(b + (first + k + j % 4) * S::stride + j / 4 * 32);
          LAMINA_DEVICE_UNROLL
          for (int i = 0; i < 4; ++i) add_scaled(sums_[j / 4 * 4 + i], left[i].at[j % 4], right);
        }
      }
    }
  }

  // A thread loads four adjacent columns of b, and gives one to each of four instructions.
  LAMINA_DEVICE void add_in_tf32(const T* a, const T* b, int length) {
    LAMINA_DEVICE_LOOP
    for (int first = 0; first < length; first += 16) {
      LAMINA_DEVICE_UNROLL
      for (int k = 0; k < 16; k += 8) {
        const auto upper = Pack<T, 2>::load(a + first + k);
        const auto lower = Pack<T, 2>::load(a + 8 * S::score_stride + first + k);
        const auto left = at_.left_operand(upper[0], upper[1], lower[0], lower[1]);
        LAMINA_DEVICE_UNROLL
        for (int j = 0; j < count; j += 4) {
          const auto even = Quad<T>::load(b + (first + k) * S::stride + 8 * j);
          const auto odd = Quad<T>::load(b + (first + k + 1) * S::stride + 8 * j);
          LAMINA_DEVICE_UNROLL
          for (int i = 0; i < 4; ++i) {
            multiply_add<Precision::tf32>(sums_[j + i], left,
                                          {{to_tf32(even[i]), to_tf32(odd[i])}});
          }
        }
      }
    }
  }

  ProductLane at_;
  // For the tensor cores, each four of these are transposed.
  Quad<T> sums_[std::size_t{count}] = {};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
