// Implements the linear transforms of Winograd's convolution (see winograd_forward.hpp).
//
// Two polynomials can be multiplied by evaluating them at enough points, multiplying the values,
// and interpolating. The transpose of that algorithm computes 7 - k outputs of a filter of size k
// from 6 inputs, with only 6 multiplications:
//   outputs = EvaluateTransposed(Evaluate(filter) * point_weights * InputTransform(inputs))
// In the usual notation, y = A^T ((G g) * (B^T d)), `InputTransform` is B^T, `EvaluateTransposed`
// is A^T, and `Evaluate` times the point weights is G. The backward pass uses their transposes.
//
// Each transform maps `from` values to `to` values, with one channel in each SIMD lane. In two
// dimensions, it is applied down the columns and then along the rows.
#pragma once

#include <array>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

// There are six interpolation points along each axis, so a transformed tile has 36 positions.
inline constexpr Index points = 6;
inline constexpr Index positions = points * points;

// The points are 0, a, -a, b, -b and infinity. These values give a third of the rounding error of
// the usual 1 and 2, which would miss the tests' tolerance. Their powers are exact in a float.
inline constexpr double a = 11.0 / 16;
inline constexpr double b = 23.0 / 16;
inline constexpr double a2 = a * a;
inline constexpr double b2 = b * b;

// These are the denominators of Lagrange interpolation. A finite point's weight is one over the
// product of its differences from the other finite points.
inline constexpr std::array<double, points> point_weights{
    1 / (a2 * b2),          0.5 / (a2 * (a2 - b2)), 0.5 / (a2 * (a2 - b2)),
    0.5 / (b2 * (b2 - a2)), 0.5 / (b2 * (b2 - a2)), 1};

template <concepts::Scalar T>
constexpr T point_weight_at(Index position) {
  return static_cast<T>(point_weights[to_size(position / points)] *
                        point_weights[to_size(position % points)]);
}

template <concepts::Scalar T, Index Count>
using PacketArray = std::array<Packet<T>, to_size(Count)>;

// Returns factor * x + y.
template <concepts::Scalar T>
LAMINA_INLINE Packet<T> axpy(double factor, Packet<T> x, Packet<T> y) {
  return multiply_add(Packet<T>(static_cast<T>(factor)), x, y);
}

// Evaluates a polynomial with `Count` coefficients at the six points. Its value at infinity is its
// leading coefficient.
template <Index Count>
struct Evaluate {
  static constexpr Index from = Count;
  static constexpr Index to = points;

  template <concepts::Scalar T>
  LAMINA_INLINE static PacketArray<T, to> map(const PacketArray<T, from>& c) {
    const auto [even_a, even_b] = horner<T, 0>(c);
    const auto [odd_a, odd_b] = horner<T, 1>(c);
    return {c.front(),
            axpy(a, odd_a, even_a),
            axpy(-a, odd_a, even_a),
            axpy(b, odd_b, even_b),
            axpy(-b, odd_b, even_b),
            c.back()};
  }

 private:
  // Evaluates the polynomial that has every second coefficient from `First` on, at a^2 and at b^2.
  template <concepts::Scalar T, std::size_t First>
  LAMINA_INLINE static PacketArray<T, 2> horner(const PacketArray<T, from>& c) {
    if constexpr (First + 2 < to_size(Count)) {
      const auto [at_a, at_b] = horner<T, First + 2>(c);
      return {axpy(a2, at_a, c[First]), axpy(b2, at_b, c[First])};
    } else {
      return {c[First], c[First]};
    }
  }
};

// The transpose of `Evaluate`. Result i is the sum of each value times its point to the power i,
// and the value at infinity is added only to the last result.
template <Index Count>
struct EvaluateTransposed {
  static constexpr Index from = points;
  static constexpr Index to = Count;

  template <concepts::Scalar T>
  LAMINA_INLINE static PacketArray<T, to> map(const PacketArray<T, from>& v) {
    constexpr std::array<double, 5> powers_a{1, a, a2, a2 * a, a2 * a2};
    constexpr std::array<double, 5> powers_b{1, b, b2, b2 * b, b2 * b2};
    const PacketArray<T, 2> at_a{v[1] + v[2], v[1] - v[2]};
    const PacketArray<T, 2> at_b{v[3] + v[4], v[3] - v[4]};
    PacketArray<T, to> sums;
    sums[0] = v[0] + at_a[0] + at_b[0];
    LAMINA_UNROLL
    for (std::size_t i = 1; i < sums.size(); ++i) {
      const Packet<T> rest = i + 1 == sums.size() ? axpy(powers_b[i], at_b[i % 2], v[5])
                                                  : at_b[i % 2] * static_cast<T>(powers_b[i]);
      sums[i] = axpy(powers_a[i], at_a[i % 2], rest);
    }
    return sums;
  }
};

// Transforms six inputs. The result for a point is the dot product of the inputs with the
// coefficients of the polynomial whose roots are the other finite points.
struct InputTransform {
  static constexpr Index from = points;
  static constexpr Index to = points;

  template <concepts::Scalar T>
  LAMINA_INLINE static PacketArray<T, to> map(const PacketArray<T, from>& x) {
    const Packet<T> even_a = axpy(-b2, x[2], x[4]);
    const Packet<T> odd_a = axpy(-b2, x[1], x[3]);
    const Packet<T> even_b = axpy(-a2, x[2], x[4]);
    const Packet<T> odd_b = axpy(-a2, x[1], x[3]);
    return {axpy(a2 * b2, x[0], axpy(-a2 - b2, x[2], x[4])),
            axpy(a, odd_a, even_a),
            axpy(-a, odd_a, even_a),
            axpy(b, odd_b, even_b),
            axpy(-b, odd_b, even_b),
            axpy(a2 * b2, x[1], axpy(-a2 - b2, x[3], x[5]))};
  }
};

// The transpose of `InputTransform`, which gives the gradient of the inputs.
struct InputTransformTransposed {
  static constexpr Index from = points;
  static constexpr Index to = points;

  template <concepts::Scalar T>
  LAMINA_INLINE static PacketArray<T, to> map(const PacketArray<T, from>& v) {
    const Packet<T> even_a = v[1] + v[2];
    const Packet<T> odd_a = v[1] - v[2];
    const Packet<T> even_b = v[3] + v[4];
    const Packet<T> odd_b = v[3] - v[4];
    return {v[0] * static_cast<T>(a2 * b2),
            axpy(-a * b2, odd_a, axpy(-b * a2, odd_b, v[5] * static_cast<T>(a2 * b2))),
            axpy(-b2, even_a, axpy(-a2, even_b, v[0] * static_cast<T>(-a2 - b2))),
            axpy(a, odd_a, axpy(b, odd_b, v[5] * static_cast<T>(-a2 - b2))),
            v[0] + even_a + even_b,
            v[5]};
  }
};

// Applies `Map` along both axes of a square, and transposes the result. It calls load(i) and
// store(i, value) with i = 0, 1, 2 and so on, in that order. A square of pixels is numbered column
// by column, so its transform is numbered row by row.
template <class Map, concepts::Scalar T, Callable<Index> Load, Callable<Index, Packet<T>> Store>
LAMINA_INLINE void transform(Load load, Store store) {
  std::array<PacketArray<T, Map::from>, to_size(Map::to)> halfway;
  LAMINA_UNROLL
  for (Index i = 0; i < Map::from; ++i) {
    PacketArray<T, Map::from> line;
    LAMINA_UNROLL
    for (Index j = 0; j < Map::from; ++j) line[to_size(j)] = load(i * Map::from + j);
    const PacketArray<T, Map::to> mapped = Map::template map<T>(line);
    LAMINA_UNROLL
    for (std::size_t j = 0; j < halfway.size(); ++j) halfway[j][to_size(i)] = mapped[j];
  }
  LAMINA_UNROLL
  for (Index i = 0; i < Map::to; ++i) {
    const PacketArray<T, Map::to> mapped = Map::template map<T>(halfway[to_size(i)]);
    LAMINA_UNROLL
    for (Index j = 0; j < Map::to; ++j) store(i * Map::to + j, mapped[to_size(j)]);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
