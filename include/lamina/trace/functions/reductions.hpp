// Defines the reductions of traced values, and those reductions of tensors that ops/reductions.hpp
// does not have. A reduction drops the axes that it is given, and with no axes it reduces them all.
#pragma once

#include <algorithm>
#include <cstdint>

#include "lamina/ops/reductions.hpp"
#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/statistics.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the options of `var`.
struct VarOptions {
  /// The sum of squares is divided by the number of elements less this.
  double correction = 1;
};

/// These are the options of `normalize`.
struct NormalizeOptions {
  /// This is the exponent of the norm. It must be positive, and may be infinite.
  double p = 2;
  /// A smaller norm is replaced by this number.
  double eps = 1e-12;
};

namespace detail::trace {

// Those from `mean` on need real numbers.
enum class Statistic : std::uint8_t { sum, amax, amin, mean, var, logsumexp };

constexpr const char* name_of(Statistic which) {
  if (which == Statistic::sum) return "sum";
  if (which < Statistic::mean) return which == Statistic::amax ? "amax" : "amin";
  if (which == Statistic::mean) return "mean";
  return which == Statistic::var ? "var" : "logsumexp";
}

template <Statistic Which, int... Axes>
struct ReduceOver {
  static constexpr const char* name = name_of(Which);
  VarOptions options{};

  static constexpr AxisSet axes_in(int rank) {
    return sizeof...(Axes) == 0 ? all_axes(rank) : axis_set(rank, {Axes...});
  }

  template <Operand X>
  static constexpr auto requirements() {
    if constexpr (Which >= Statistic::mean) {
      return has_axes<X, Axes...>() && are_real<X>();
    } else {
      return has_axes<X, Axes...>();
    }
  }

  static constexpr Signature result(Signature x) {
    if (Which == Statistic::sum) x.type = (std::max)(x.type, ElementType::i64);
    return without_axes(x, axes_in(x.rank()));
  }

  Term operator()(Term x) const {
    const AxisSet axes = axes_in(x.rank());
    if constexpr (Which == Statistic::sum) {
      return squeeze(sum(x, axes), axes);
    } else if constexpr (Which == Statistic::mean) {
      return squeeze(mean(x, axes), axes);
    } else if constexpr (Which == Statistic::var) {
      return squeeze(var(x, axes, options.correction), axes);
    } else if constexpr (Which == Statistic::logsumexp) {
      return squeeze(logsumexp(x, axes), axes);
    } else {
      constexpr ReductionOp op = Which == Statistic::amax ? ReductionOp::max : ReductionOp::min;
      return squeeze(reduce(op, x, axes), axes);
    }
  }
};

template <bool Largest, int... Axis>
struct PositionOfExtreme {
  static constexpr const char* name = Largest ? "argmax" : "argmin";

  template <Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(sizeof...(Axis) <= 1, "argmax and argmin take one axis at most") &&
           has_axes<X, Axis...>();
  }

  static constexpr Signature result(const Signature& x) {
    return {ReduceOver<Statistic::amax, Axis...>::result(x).shape, ElementType::i64};
  }

  Term operator()(Term x) const {
    if (sizeof...(Axis) == 0) x = reshape(x, {product(x.extents())});
    const int axis = from_front((Axis + ... + 0), x.rank());
    return squeeze(Largest ? reduce(ReductionOp::argmax, x, only_axis(axis)) : argmin(x, axis),
                   only_axis(axis));
  }
};

template <int Axis>
struct CumulativeSum {
  static constexpr const char* name = "cumsum";

  template <Operand X>
  static constexpr auto requirements() {
    return has_axes<X, Axis>();
  }

  static constexpr Signature result(const Signature& x) {
    return {x.shape, (std::max)(x.type, ElementType::i64)};
  }

  Term operator()(Term x) const { return cumsum(x, from_front(Axis, x.rank())); }
};

template <int Axis>
struct DivideByNorm {
  static constexpr const char* name = "normalize";
  NormalizeOptions options{};

  template <Operand X>
  static constexpr auto requirements() {
    return has_axes<X, Axis>() && are_real<X>();
  }

  static constexpr Signature result(const Signature& x) { return x; }

  Term operator()(Term x) const {
    return normalize(x, axis_set(x.rank(), {Axis}), options.p, options.eps);
  }
};

template <int... Axes>
using SumOver = ReduceOver<Statistic::sum, Axes...>;
template <int... Axes>
using MeanOver = ReduceOver<Statistic::mean, Axes...>;
template <int... Axes>
using AmaxOver = ReduceOver<Statistic::amax, Axes...>;
template <int... Axes>
using AminOver = ReduceOver<Statistic::amin, Axes...>;
template <int... Axes>
using VarOver = ReduceOver<Statistic::var, Axes...>;
template <int... Axes>
using LogSumExpOver = ReduceOver<Statistic::logsumexp, Axes...>;

// This holds for a traced value, and for a tensor that is reduced over `Least` axes or more.
template <class X, std::size_t Axes, std::size_t Least>
concept ReducedByTerms = Value<X> || (concepts::Tensor<X> && Axes >= Least);

template <concepts::Tensor X>
RealOf<X> only_element(const X& x) {
  return static_cast<RealOf<X>>(*x.template to<Cpu>().data());
}

}  // namespace detail::trace

/// Returns the sums over some axes. A sum of integers or booleans is a `std::int64_t`.
template <int... Axes, detail::trace::ReducedByTerms<sizeof...(Axes), 2> X>
detail::trace::Result<detail::trace::SumOver<Axes...>, X> sum(const X& x) {
  return call(detail::trace::SumOver<Axes...>{}, x);
}

/// Returns the means over some axes. The mean of no elements is NaN.
template <int... Axes, detail::trace::ReducedByTerms<sizeof...(Axes), 2> X>
detail::trace::Result<detail::trace::MeanOver<Axes...>, X> mean(const X& x) {
  return call(detail::trace::MeanOver<Axes...>{}, x);
}

/// These two return the largest or the smallest elements over some axes, which are NaN if any
/// element is. Elements that tie share the gradient equally. Throws if a tensor has none to choose
/// from.
template <int... Axes, detail::trace::ReducedByTerms<sizeof...(Axes), 2> X>
detail::trace::Result<detail::trace::AmaxOver<Axes...>, X> amax(const X& x) {
  return call(detail::trace::AmaxOver<Axes...>{}, x);
}
template <int... Axes, detail::trace::ReducedByTerms<sizeof...(Axes), 2> X>
detail::trace::Result<detail::trace::AminOver<Axes...>, X> amin(const X& x) {
  return call(detail::trace::AminOver<Axes...>{}, x);
}

/// Returns the variances over some axes. For a tensor and no axes, the result is a plain number.
template <int... Axes, detail::trace::ReducedByTerms<sizeof...(Axes), 1> X>
detail::trace::Result<detail::trace::VarOver<Axes...>, X> var(const X& x,
                                                              const VarOptions& options = {}) {
  return call(detail::trace::VarOver<Axes...>{options}, x);
}
template <concepts::Tensor X>
detail::trace::RealOf<X> var(const X& x, const VarOptions& options = {}) {
  return detail::trace::only_element(call(detail::trace::VarOver<>{options}, x));
}

/// Returns log(sum(exp(x))) over some axes, without overflow. For a tensor and no axes, the result
/// is a plain number.
template <int... Axes, detail::trace::ReducedByTerms<sizeof...(Axes), 1> X>
detail::trace::Result<detail::trace::LogSumExpOver<Axes...>, X> logsumexp(const X& x) {
  return call(detail::trace::LogSumExpOver<Axes...>{}, x);
}
template <concepts::Tensor X>
detail::trace::RealOf<X> logsumexp(const X& x) {
  return detail::trace::only_element(call(detail::trace::LogSumExpOver<>{}, x));
}

/// These two return the `std::int64_t` positions of the largest or the smallest elements along an
/// axis, or the row-major index among all elements. The first NaN wins, and so does the first
/// element of a tie.
template <int... Axis, detail::trace::Value X>
detail::trace::Result<detail::trace::PositionOfExtreme<true, Axis...>, X> argmax(const X& x) {
  return call(detail::trace::PositionOfExtreme<true, Axis...>{}, x);
}
template <int... Axis, detail::trace::Value X>
detail::trace::Result<detail::trace::PositionOfExtreme<false, Axis...>, X> argmin(const X& x) {
  return call(detail::trace::PositionOfExtreme<false, Axis...>{}, x);
}

/// Returns the running sums along an axis. Those of integers or booleans are `std::int64_t`.
template <int Axis, detail::trace::Array X>
detail::trace::Result<detail::trace::CumulativeSum<Axis>, X> cumsum(const X& x) {
  return call(detail::trace::CumulativeSum<Axis>{}, x);
}

/// Divides each vector along an axis by its p-norm, or by `eps` if that is larger. Throws unless
/// `p` is positive.
template <int Axis = 1, detail::trace::Array X>
detail::trace::Result<detail::trace::DivideByNorm<Axis>, X> normalize(
    const X& x, const NormalizeOptions& options = {}) {
  return call(detail::trace::DivideByNorm<Axis>{options}, x);
}

}  // namespace lamina::inline LAMINA_ISA
