// Defines `PacketGroup`, several SIMD vectors that generic code can treat as one.
//
// A function such as the exponential is a long chain of instructions, each of which waits for the
// one before. A processor looks too few instructions ahead to overlap many such chains. A group
// interleaves the instructions of its vectors, which keeps the arithmetic units busy.
#pragma once

#include <concepts>

#include "lamina/backend/cpu/simd/special_functions.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// `exp` and `erfc` are only for floats, in vectors of more than one lane.
template <concepts::Scalar T, Index Count>
class PacketGroup {
  using P = Packet<T>;
  using Group = const PacketGroup&;

 public:
  using Scalar = T;

  // This is the condition a < b, which `where` evaluates.
  struct Less {
    PacketGroup a;
    PacketGroup b;
  };

  PacketGroup() = default;
  LAMINA_INLINE PacketGroup(T value) : PacketGroup(each([value](Index) { return P(value); })) {}
  LAMINA_INLINE PacketGroup(P first, P second, std::same_as<P> auto... others)
      : packets_{first, second, others...} {}

  LAMINA_INLINE static PacketGroup load(const T* from) {
    return each([from](Index n) { return P::load(from + n * P::size); });
  }
  LAMINA_INLINE void store(T* to) const {
    LAMINA_UNROLL
    for (Index n = 0; n < Count; ++n) packets_[n].store(to + n * P::size);
  }

  LAMINA_INLINE P& operator[](Index n) { return packets_[n]; }
  LAMINA_INLINE P operator[](Index n) const { return packets_[n]; }

  LAMINA_INLINE friend PacketGroup operator+(Group a, Group b) {
    return each([&](Index n) { return a[n] + b[n]; });
  }
  LAMINA_INLINE friend PacketGroup operator-(Group a, Group b) {
    return each([&](Index n) { return a[n] - b[n]; });
  }
  LAMINA_INLINE friend PacketGroup operator*(Group a, Group b) {
    return each([&](Index n) { return a[n] * b[n]; });
  }
  LAMINA_INLINE friend PacketGroup operator/(Group a, Group b) {
    return each([&](Index n) { return a[n] / b[n]; });
  }
  LAMINA_INLINE friend PacketGroup operator-(Group x) { return x * T(-1); }
  LAMINA_INLINE friend PacketGroup multiply_add(Group a, Group b, Group c) {
    return each([&](Index n) { return multiply_add(a[n], b[n], c[n]); });
  }
  LAMINA_INLINE friend PacketGroup maximum(Group a, Group b) {
    return each([&](Index n) { return maximum(a[n], b[n]); });
  }
  LAMINA_INLINE friend PacketGroup minimum(Group a, Group b) {
    return each([&](Index n) { return minimum(a[n], b[n]); });
  }
  LAMINA_INLINE friend PacketGroup abs(Group x) {
    return each([&](Index n) { return abs(x[n]); });
  }
  LAMINA_INLINE friend Less operator<(Group a, Group b) { return Less{a, b}; }
  LAMINA_INLINE friend PacketGroup where(const Less& less, Group yes, Group no) {
    return each([&](Index n) { return where(less.a[n] < less.b[n], yes[n], no[n]); });
  }
  LAMINA_INLINE friend PacketGroup round_down(Group x) {
    return each([&](Index n) { return round_down(x[n]); });
  }
  LAMINA_INLINE friend PacketGroup power_of_two(Group x) {
    return each([&](Index n) { return power_of_two(x[n]); });
  }
  LAMINA_INLINE friend PacketGroup exp(Group x) { return exp_of_floats(x); }
  LAMINA_INLINE friend PacketGroup erfc(Group x) { return erfc_of_floats(x); }
  LAMINA_INLINE friend PacketGroup tanh(Group x) {
    return each([&](Index n) { return tanh(x[n]); });
  }

 private:
  LAMINA_INLINE static PacketGroup each(const Callable<Index> auto& packet) {
    PacketGroup group;
    LAMINA_UNROLL
    for (Index n = 0; n < Count; ++n) group.packets_[n] = packet(n);
    return group;
  }

  P packets_[to_size(Count)];  // NOLINT(modernize-avoid-c-arrays): these are registers
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
