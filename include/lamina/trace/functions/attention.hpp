// Defines `scaled_dot_product_attention` and `rotary_embedding`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>

#include "lamina/trace/attention_node.hpp"
#include "lamina/trace/functions/convolution.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// Query i then attends only to the keys from 0 to i.
  bool is_causal = false;
  /// This multiplies q k^T. The default is 1 / sqrt(width).
  std::optional<double> scale{};
  /// In training, each attention weight is dropped with this probability.
  double dropout_p = 0;
};

/// These are the options of `rotary_embedding`.
struct RotaryOptions {
  /// At position p, pair i is rotated by the angle p * base^(-2 i / width).
  double base = 10000;
  /// Pair i is normally the features i and i + width / 2. With this it is 2 i and 2 i + 1.
  bool interleaved = false;
};

namespace detail::trace {

// Returns an operand with four axes. If the result has only three, it has one head.
LAMINA_LAZY Term with_four_axes(Term x, int result_rank) {
  const Term full = unsqueeze(x, all_axes(result_rank - x.rank()));
  return result_rank == 3 ? unsqueeze(full, only_axis(1)) : full;
}

// Checks the extents and the options that are unknown at compile time, and returns the operands in
// the kernel's layout, all with one batch.
LAMINA_LAZY AttentionTerms attention_terms(Term q, Term k, Term v, Term mask,
                                           const AttentionOptions& options) {
  const char* const name = q.graph->function;
  const std::string shapes = text(shape_text(q.extents()), ", ", shape_text(k.extents()), " and ",
                                  shape_text(v.extents()));
  const int rank = (std::max)({q.rank(), k.rank(), v.rank()});
  SymInt batch = 1;
  bool fits = true;
  for (Term* x : {&q, &k, &v}) {
    *x = with_four_axes(*x, rank);
    fits = fits && x->extent(1).is_static() && x->extent(3).is_static() &&
           product(x->extents(), 1) != 0;
    if (batch == 1) batch = x->extent(0);
    fits = fits && (x->extent(0) == 1 || agree(batch, x->extent(0), name));
  }
  fits = fits && q.extent(3) == k.extent(3) && k.extent(1) == v.extent(1) &&
         q.extent(1).constant % k.extent(1).constant == 0 && agree(k.extent(2), v.extent(2), name);
  if (!fits) fail(name, " cannot take queries, keys and values of the shapes ", shapes);

  const Extents weights{batch, q.extent(1), q.extent(2), k.extent(2)};
  const Term full_mask = mask.exists() ? with_four_axes(mask, rank) : mask;
  for (int axis = 0; mask.exists() && axis < 4; ++axis) {
    if (full_mask.extent(axis) == 1 || agree(weights[axis], full_mask.extent(axis), name)) continue;
    fail(name, " cannot broadcast a mask of the shape ", shape_text(mask.extents()),
         " to (batch, heads, queries, keys), which is ", shape_text(weights));
  }
  const double scale =
      options.scale.value_or(1 / std::sqrt(static_cast<double>(q.extent(3).constant)));
  if (!std::isfinite(scale)) fail(name, " needs a finite scale, not ", scale);
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail(name, " needs a dropout_p from 0 to 1, not ", options.dropout_p);
  }
  for (Term* x : {&q, &k, &v}) {
    *x = transpose(expand(*x, {batch, x->extent(1), x->extent(2), x->extent(3)}), 1, 2);
  }
  return {q, k, v, full_mask, scale, options.is_causal};
}

// Records an attention. `layer` is null if the device is unknown, since no operand comes from an
// input. Only terms can then compute it, and the same goes if it mixes the samples of a batch.
LAMINA_LAZY Term trace_attention(const LayerInfo* layer, const AttentionTerms& attention,
                                 double dropout) {
  Tracer& tracer = Tracer::current(attention.q.graph->function);
  const Extents weights = attention.drawn_extents();
  if (layer != nullptr && !product(weights, 1).has_batch()) {
    return append_attention(tracer, *layer, attention, dropout);
  }
  if (dropout == 0 || !tracer.is_training()) return attend_with_terms(attention);
  const Term kept = random(tracer.terms(), RandomLaw::uniform, weights) >= dropout;
  return attend_with_terms(attention, where(kept, dropout < 1 ? 1 / (1 - dropout) : 0, 0));
}

// `Mask` is the node's kind of mask, if there is one. `Now` says that the operands are tensors.
template <class Target, bool Now, Field... Mask>
struct ScaledAttention {
  static constexpr const char* name = "scaled_dot_product_attention";
  AttentionOptions options{};
  // On tensors, this keeps the kernel's result until the caller has copied it.
  mutable std::shared_ptr<const void> computed{};

  static constexpr Signature result(const Signature& q, const Signature& k, const Signature& v,
                                    const Signature& /*mask*/ = {}) {
    const int rank = (std::max)({q.rank(), k.rank(), v.rank()});
    Signature y{{1, q.extent(-2), v.extent(-1)}};
    for (const Signature& x : {q, k, v}) {
      if (y.shape[0] == 1) y.shape[0] = x.extent(-rank);
    }
    if (rank == 4) y.shape.insert(1, q.extent(-3));
    return y;
  }

  static constexpr bool stretches(Index extent, Index to) {
    return extent == 1 || (to != 1 && ops::may_match(extent, to));
  }

  template <Operand Q, Operand K, Operand V, Operand... M>
  static constexpr auto requirements() {
    constexpr Signature q = signature_of<Q>;
    constexpr Signature k = signature_of<K>;
    constexpr Signature v = signature_of<V>;
    constexpr Signature y = result(q, k, v);
    constexpr Signature mask =
        std::array{Signature{{}, ElementType::u8}, signature_of<M>...}.back();
    constexpr int rank = (std::max)({q.rank(), k.rank(), v.rank()});
    constexpr bool ranks =
        (rank == 3 || rank == 4) && (std::min)({q.rank(), k.rank(), v.rank()}) > 1;
    constexpr bool batches =
        stretches(k.extent(-rank), y.shape[0]) && stretches(v.extent(-rank), y.shape[0]);
    constexpr bool heads = rank != 4 || (k.extent(-3) > 0 && k.extent(-3) == v.extent(-3) &&
                                         q.extent(-3) > 0 && q.extent(-3) % k.extent(-3) == 0);
    constexpr bool mask_fits = mask.rank() <= rank && stretches(mask.extent(-1), k.extent(-2)) &&
                               stretches(mask.extent(-2), q.extent(-2)) &&
                               stretches(mask.extent(-3), y.extent(-3)) &&
                               stretches(mask.extent(-4), y.extent(-4));
    return LAMINA_NEEDS(ranks && batches,
                        "scaled_dot_product_attention needs q, k and v of (batch, heads, length, "
                        "width), with the same batch or a batch of 1") &&
           LAMINA_NEEDS(heads,
                        "scaled_dot_product_attention needs static numbers of heads, where k's "
                        "equals v's and divides q's") &&
           LAMINA_NEEDS(ops::may_match(q.extent(-1), k.extent(-1)),
                        "scaled_dot_product_attention needs q and k of the same width") &&
           LAMINA_NEEDS(ops::may_match(k.extent(-2), v.extent(-2)),
                        "scaled_dot_product_attention needs k and v of the same length") &&
           LAMINA_NEEDS(mask_fits,
                        "scaled_dot_product_attention needs a mask that broadcasts to (batch, "
                        "heads, queries, keys); for padding, use unsqueeze<1, 2>(mask)") &&
           LAMINA_NEEDS(mask.type <= ElementType::u8 || mask.is_real(),
                        "scaled_dot_product_attention needs a boolean or real mask, such as "
                        "mask != 0") &&
           are_real<Q, K, V>();
  }

  Term operator()(Term q, Term k, Term v, Term mask = {}) const {
    const AttentionTerms attention = attention_terms(q, k, v, mask, options);
    const Term y = transpose(attend(attention), 1, 2);
    return (std::max)({q.rank(), k.rank(), v.rank()}) == 3 ? squeeze(y, only_axis(1)) : y;
  }

 private:
  Term attend(const AttentionTerms& attention) const {
    if constexpr (std::same_as<Target, AnyTarget>) {
      return trace_attention(nullptr, attention, options.dropout_p);
    } else {
      using D = typename Target::Device;
      using T = typename Target::Scalar;
      if constexpr (Now) {
        if (options.dropout_p > 0) fail(name, " takes a dropout_p only in traced code");
        Extents extents = attention.q.extents();
        extents[3] = attention.v.extent(3);
        if (extents[0] == 0) return full(*attention.q.graph, extents, ElementType::real, 0);
        const auto y = std::make_shared<Storage<D>>(attend_now<D, T>(attention));
        computed = y;
        return stored_at(*attention.q.graph, y->data(), dtype_of<T>, extents);
      } else {
        return trace_attention(&attention_info<D, T, Mask...>, attention, options.dropout_p);
      }
    }
  }
};

template <class Q, class K, class V>
using UnmaskedAttention = ScaledAttention<typename ComputedOn<Q, K, V>::type, !AnyTraced<Q, K, V>>;
template <class Q, class K, class V, class M>
using MaskedAttention = ScaledAttention<
    typename ComputedOn<Q, K, V, M>::type, !AnyTraced<Q, K, V, M>,
    std::conditional_t<std::floating_point<typename M::Element>, ThreeAxes, AttentionFlags>>;

struct RotaryEmbedding {
  static constexpr const char* name = "rotary_embedding";
  RotaryOptions options{};

  template <Operand X>
  static constexpr auto requirements() {
    constexpr Signature x = signature_of<X>;
    return LAMINA_NEEDS(x.rank() >= 2 && x.rank() < max_axes && x.extent(-1) % 2 == 0,
                        "rotary_embedding needs an input of (..., length, width), whose width is "
                        "static and even") &&
           are_real<X>();
  }

  static constexpr Signature result(const Signature& x) { return x; }

  template <std::same_as<Term> T>
  Term operator()(T x) const {
    if (!(options.base > 0)) fail(name, " needs a positive base, not ", options.base);
    return rotate_by_position(x, options.base, options.interleaved);
  }
};

}  // namespace detail::trace

/// Computes softmax(scale q k^T) v for operands of (batch, heads, length, width), or of (batch,
/// length, width) for one head. The keys and values may have another length, fewer heads, and a
/// batch of 1. Its memory grows with the lengths and not with their product. Throws if the extents
/// do not agree, or if an option is out of range.
template <detail::trace::Array Q, detail::trace::Array K, detail::trace::Array V>
detail::trace::Result<detail::trace::UnmaskedAttention<Q, K, V>, Q, K, V>
scaled_dot_product_attention(const Q& q, const K& k, const V& v,
                             const AttentionOptions& options = {}) {
  return call(detail::trace::UnmaskedAttention<Q, K, V>{options}, q, k, v);
}

/// The mask broadcasts to (batch, heads, queries, keys). A boolean mask is true where a query
/// attends, and a real one is added to the scaled scores. A query that sees no key gives zeros.
template <detail::trace::Array Q, detail::trace::Array K, detail::trace::Array V,
          detail::trace::Array M>
detail::trace::Result<detail::trace::MaskedAttention<Q, K, V, M>, Q, K, V, M>
scaled_dot_product_attention(const Q& q, const K& k, const V& v, const M& mask,
                             const AttentionOptions& options = {}) {
  return call(detail::trace::MaskedAttention<Q, K, V, M>{options}, q, k, v, mask);
}

/// Rotates pairs of features of a (..., length, width) input by angles in proportion to their
/// position, so that the product of a query and a key depends on their distance. Throws unless the
/// base is positive.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::RotaryEmbedding, X> rotary_embedding(
    const X& x, const RotaryOptions& options = {}) {
  return call(detail::trace::RotaryEmbedding{options}, x);
}

}  // namespace lamina::inline LAMINA_ISA
