// Provides the index arithmetic of `WindowAxis` without divisions, for kernels in which a thread
// takes one pixel of a batch of channels-last images.
#pragma once

#include <concepts>
#include <type_traits>

#include "lamina/backend/cuda/packs.hpp"
#include "lamina/core/math.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// Divides an index of the type `Int`, which is int or Index.
template <std::signed_integral Int>
class Extent {
 public:
  explicit Extent(Index value) : divisor_(value > 0 ? value : 1) {}

  LAMINA_HOST_DEVICE Int value() const { return divisor_.value(); }
  LAMINA_DEVICE Int quotient(Int index) const {
    if constexpr (narrow) {
      return divisor_.divide(index).quotient;
    } else {
      return divisor_.quotient(index);
    }
  }
  // Removes the last coordinate from an index and returns it, if that coordinate has this extent.
  LAMINA_DEVICE Int take_from(Int& index) const {
    const Int whole = index;
    index = quotient(whole);
    return whole - index * value();
  }

 private:
  static constexpr bool narrow = !std::same_as<Int, Index>;
  std::conditional_t<narrow, IntDivisor, Divisor<dynamic>> divisor_;
};

template <std::signed_integral Int>
struct Interval {
  Int begin;
  Int end;

  LAMINA_DEVICE Int size() const { return end - begin; }
};

// The windows of an axis without dilation. The functions are those of `WindowAxis`. Only the
// version with 64-bit indices handles adaptive windows.
template <std::signed_integral Int>
struct Windows {
  Extent<Int> in;
  Extent<Int> out;
  Extent<Int> stride;
  Int kernel;
  Int padding;
  bool adaptive;
  bool excludes_padding;

  explicit Windows(const WindowAxis& axis)
      : in(axis.in),
        out(axis.out()),
        stride(axis.stride),
        kernel(static_cast<Int>(axis.kernel)),
        padding(static_cast<Int>(axis.padding)),
        adaptive(axis.adaptive > 0),
        excludes_padding(axis.excludes_padding) {}

  LAMINA_DEVICE Int start(Int position) const { return position * stride.value() - padding; }

  LAMINA_DEVICE Interval<Int> window(Int position) const {
    if (is_adaptive()) return share(position, out, in);
    return {maximum(start(position), Int{0}), minimum(start(position) + kernel, in.value())};
  }

  LAMINA_DEVICE Int divisor(Int position) const {
    if (is_adaptive() || excludes_padding) return window(position).size();
    return minimum(in.value() + padding - start(position), kernel);
  }

  LAMINA_DEVICE Interval<Int> windows_over(Int input) const {
    if (is_adaptive()) return share(input, in, out);
    const Int before = input + padding - kernel;
    return {before < 0 ? 0 : stride.quotient(before) + 1,
            minimum(stride.quotient(input + padding) + 1, out.value())};
  }

 private:
  LAMINA_DEVICE bool is_adaptive() const { return std::same_as<Int, Index> && adaptive; }

  // Returns the positions of one axis that overlap a position of another with the same ends.
  LAMINA_DEVICE static Interval<Int> share(Int position, const Extent<Int>& from,
                                           const Extent<Int>& to) {
    return {from.quotient(position * to.value()),
            from.quotient((position + 1) * to.value() + from.value() - 1)};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
