// The linear maps of Winograd's convolution.
//
// Multiplying two polynomials is multiplying their values at enough points. Transposed, that gives
// 7 - k outputs of a filter of k taps from 6 inputs with 6 multiplications:
//   outputs = moments(evaluate(taps) * point_weights * spread(inputs)).
// A square takes each map down its columns and then along its rows.
#pragma once

#include <array>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu::winograd {

inline constexpr Index points = 6;
inline constexpr Index positions = points * points;

// The points are 0, a, -a, b, -b and infinity. These round a third as much as the usual 1 and 2,
// and their powers are exact in a float.
inline constexpr double a = 11.0 / 16;
inline constexpr double b = 23.0 / 16;
inline constexpr double a2 = a * a;
inline constexpr double b2 = b * b;

// For each point, one over the product of its distances from the others.
inline constexpr std::array<double, points> point_weights{
    1 / (a2 * b2),          0.5 / (a2 * (a2 - b2)), 0.5 / (a2 * (a2 - b2)),
    0.5 / (b2 * (b2 - a2)), 0.5 / (b2 * (b2 - a2)), 1};

template <concepts::Scalar T>
constexpr T weight_of(Index position) {
  return static_cast<T>(point_weights[to_size(position / points)] *
                        point_weights[to_size(position % points)]);
}

template <concepts::Scalar T, Index Count>
using Line = std::array<Packet<T>, to_size(Count)>;

// factor x + y
template <concepts::Scalar T>
LAMINA_INLINE Packet<T> mix(double factor, Packet<T> x, Packet<T> y) {
  return multiply_add(Packet<T>(static_cast<T>(factor)), x, y);
}

// The values at the points of the polynomial with these coefficients.
template <Index Count>
struct Evaluate {
  static constexpr Index from = Count;
  static constexpr Index to = points;

  template <concepts::Scalar T>
  LAMINA_INLINE static Line<T, to> map(const Line<T, from>& c) {
    const auto [even_a, even_b] = horner<T, 0>(c);
    const auto [odd_a, odd_b] = horner<T, 1>(c);
    return {c.front(),
            mix(a, odd_a, even_a),
            mix(-a, odd_a, even_a),
            mix(b, odd_b, even_b),
            mix(-b, odd_b, even_b),
            c.back()};
  }

 private:
  // Every other coefficient, as a polynomial in the squares of a and of b.
  template <concepts::Scalar T, std::size_t First>
  LAMINA_INLINE static Line<T, 2> horner(const Line<T, from>& c) {
    if constexpr (First + 2 < to_size(Count)) {
      const auto [at_a, at_b] = horner<T, First + 2>(c);
      return {mix(a2, at_a, c[First]), mix(b2, at_b, c[First])};
    } else {
      return {c[First], c[First]};
    }
  }
};

// The transpose of Evaluate: for each power, the sum of the values times their points to that
// power.
template <Index Count>
struct Moments {
  static constexpr Index from = points;
  static constexpr Index to = Count;

  template <concepts::Scalar T>
  LAMINA_INLINE static Line<T, to> map(const Line<T, from>& v) {
    constexpr std::array<double, 5> powers_a{1, a, a2, a2 * a, a2 * a2};
    constexpr std::array<double, 5> powers_b{1, b, b2, b2 * b, b2 * b2};
    const Line<T, 2> at_a{v[1] + v[2], v[1] - v[2]};
    const Line<T, 2> at_b{v[3] + v[4], v[3] - v[4]};
    Line<T, to> sums;
    sums[0] = v[0] + at_a[0] + at_b[0];
    LAMINA_UNROLL
    for (std::size_t i = 1; i < sums.size(); ++i) {
      const Packet<T> rest = i + 1 == sums.size() ? mix(powers_b[i], at_b[i % 2], v[5])
                                                  : at_b[i % 2] * static_cast<T>(powers_b[i]);
      sums[i] = mix(powers_a[i], at_a[i % 2], rest);
    }
    return sums;
  }
};

// For each point, the inputs weighed by the coefficients of the polynomial whose roots are the
// others.
struct Spread {
  static constexpr Index from = points;
  static constexpr Index to = points;

  template <concepts::Scalar T>
  LAMINA_INLINE static Line<T, to> map(const Line<T, from>& x) {
    const Packet<T> even_a = mix(-b2, x[2], x[4]);
    const Packet<T> odd_a = mix(-b2, x[1], x[3]);
    const Packet<T> even_b = mix(-a2, x[2], x[4]);
    const Packet<T> odd_b = mix(-a2, x[1], x[3]);
    return {mix(a2 * b2, x[0], mix(-a2 - b2, x[2], x[4])),
            mix(a, odd_a, even_a),
            mix(-a, odd_a, even_a),
            mix(b, odd_b, even_b),
            mix(-b, odd_b, even_b),
            mix(a2 * b2, x[1], mix(-a2 - b2, x[3], x[5]))};
  }
};

// The transpose of Spread.
struct Collect {
  static constexpr Index from = points;
  static constexpr Index to = points;

  template <concepts::Scalar T>
  LAMINA_INLINE static Line<T, to> map(const Line<T, from>& v) {
    const Packet<T> even_a = v[1] + v[2];
    const Packet<T> odd_a = v[1] - v[2];
    const Packet<T> even_b = v[3] + v[4];
    const Packet<T> odd_b = v[3] - v[4];
    return {v[0] * static_cast<T>(a2 * b2),
            mix(-a * b2, odd_a, mix(-b * a2, odd_b, v[5] * static_cast<T>(a2 * b2))),
            mix(-b2, even_a, mix(-a2, even_b, v[0] * static_cast<T>(-a2 - b2))),
            mix(a, odd_a, mix(b, odd_b, v[5] * static_cast<T>(-a2 - b2))),
            v[0] + even_a + even_b,
            v[5]};
  }
};

// Maps a square of packets, and transposes it. `load` and `store` are called with 0, 1, 2 and so
// on. So a square of an image goes column by column, and its transform row by row.
template <class Map, concepts::Scalar T, Callable<Index> Load, Callable<Index, Packet<T>> Store>
LAMINA_INLINE void transform(Load load, Store store) {
  std::array<Line<T, Map::from>, to_size(Map::to)> halfway;
  LAMINA_UNROLL
  for (Index i = 0; i < Map::from; ++i) {
    Line<T, Map::from> line;
    LAMINA_UNROLL
    for (Index j = 0; j < Map::from; ++j) line[to_size(j)] = load(i * Map::from + j);
    const Line<T, Map::to> mapped = Map::template map<T>(line);
    LAMINA_UNROLL
    for (std::size_t j = 0; j < halfway.size(); ++j) halfway[j][to_size(i)] = mapped[j];
  }
  LAMINA_UNROLL
  for (Index i = 0; i < Map::to; ++i) {
    const Line<T, Map::to> mapped = Map::template map<T>(halfway[to_size(i)]);
    LAMINA_UNROLL
    for (Index j = 0; j < Map::to; ++j) store(i * Map::to + j, mapped[to_size(j)]);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::cpu::winograd
