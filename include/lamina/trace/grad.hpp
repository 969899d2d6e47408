// Defines `grad`, which adds the terms of a derivative to the function that is being traced, and
// `detach`. The derivative is then planned, fused and differentiated like any other value.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lamina/trace/call.hpp"
#include "lamina/trace/graph/derivatives.hpp"
#include "lamina/trace/layer_rules/layer_rules.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// Differentiates through the functions and the layers between two terms. A layer has a fused
// backward pass that cannot be differentiated again. So the layer is written out as terms
// (layer_rules/), and those are differentiated. The planner drops the ones that nothing reads.
template <int... Lazy>
class Gradient {
 public:
  Gradient(BasicTracer<Lazy...>& tracer, Term x) : tracer_(tracer), x_(x) {
    tracer.sync();
    gradients_.require(x.id);
  }

  Term of_sum(Term y) {
    if (!is_connected(y.id)) {
      const std::string& path = tracer_.writer.path();
      fail("grad needs a y that was computed from x",
           path.empty() ? "" : text(" (layer \"", path, "\")"),
           ". Pass the very value that was used, and not one that is computed again");
    }
    for (TermId id = first_; id <= y.id; ++id) {
      gradients_.inherit(id);
      if (reads(id, [&](TermId source) { return gradients_.is_required(source); }, true)) {
        gradients_.require(id);
      }
    }
    if (gradients_.is_required(y.id)) gradients_.add(y.id, full_like(y, 1));
    for (TermId id = y.id + 1; id-- > first_;) {
      if (id == x_.id || !gradients_.gradient_of(id).exists()) continue;
      if (terms_[id].primitive == Primitive::external) {
        pass_through_layer(id);
      } else {
        gradients_.pass_on(id, id);
      }
    }
    const Term found = gradients_.gradient_of(x_.id);
    const Term result = found.exists() ? reshape(found, x_.extents()) : full_like(x_, 0);
    tracer_.derivatives.emplace_back(result.id, y.id);
    return result;
  }

 private:
  // Returns whether a value's node has a source that passes `test`, or has x as a parameter. With
  // `only_layers`, it is false unless the node is a layer with a real output.
  bool reads(TermId id, const auto& test, bool only_layers) const {
    if (id < graph_.inputs.size()) return false;
    const TermData& term = terms_[id];
    if (only_layers && (term.primitive != Primitive::external || term.type != ElementType::real)) {
      return false;
    }
    const OpNode& node = graph_.producer_of(id);
    bool found = false;
    for (const std::size_t source : node.sources) found = found || test(source);
    for (const TensorSlice& slice : node.slices) {
      found = found || (slice.size > 0 && x_.primitive() == Primitive::parameter &&
                        slice.entry == to_size(terms_[x_.id].with.number));
    }
    return found;
  }

  // Returns whether y depends on x in any way. A derivative counts as depending on whatever was
  // differentiated, so that the second derivative of a linear function is zero and not an error.
  bool is_connected(TermId y) const {
    auto connected = vector_of<std::size_t>(terms_.size());
    connected[x_.id] = 1;
    const auto is_marked = [&](TermId source) { return connected[source] != 0; };
    auto next = tracer_.derivatives.begin();
    for (TermId id = first_; id <= y; ++id) {
      while (next != tracer_.derivatives.end() && next->first < id) ++next;
      const bool is_derivative = next != tracer_.derivatives.end() && next->first == id;
      if (reads(id, is_marked, false) || (is_derivative && is_marked(next->second)))
        connected[id] = 1;
    }
    return connected[y] != 0;
  }

  void pass_through_layer(TermId id) {
    const TermId first = terms_.size();
    const Term written = write_out_layer<Lazy...>({tracer_, id});
    for (TermId each = first; each <= written.id; ++each) gradients_.inherit(each);
    if (!gradients_.is_required(written.id)) return;
    gradients_.add(written.id, gradients_.gradient_of(id));
    // A rule that needs the layer's result reads the layer's own output, which exists anyway.
    for (TermId each = written.id + 1; each-- > first;) {
      gradients_.pass_on(each, each == written.id ? id : each);
    }
  }

  BasicTracer<Lazy...>& tracer_;
  const OpGraph& graph_ = tracer_.writer.graph();
  TermGraph& terms_ = tracer_.terms();
  Term x_;
  // No earlier term depends on x. A layer may have used a parameter before x stood for it.
  TermId first_ = x_.primitive() == Primitive::parameter ? 0 : x_.id;
  Backpropagation gradients_{terms_};
};

LAMINA_LAZY Term gradient_of_sum(Term y, Term x) {
  return Gradient<>{Tracer::current("grad"), x}.of_sum(y);
}

struct Grad {
  static constexpr const char* name = "grad";

  template <Operand Y, Operand X>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Value<Y> && Value<X>,
                        "grad needs two traced values, inside a forward or a FunctionLoss") &&
           LAMINA_NEEDS(signature_of<Y>.is_real() && signature_of<X>.is_real(),
                        "grad needs two values of real numbers");
  }

  static constexpr Signature result(const Signature& /*y*/, const Signature& x) { return x; }

  template <std::same_as<Term> T>
  Term operator()(T y, T x) const {
    return gradient_of_sum(y, x);
  }
};

struct Detach {
  static constexpr const char* name = "detach";

  static constexpr Signature result(const Signature& x) { return x; }

  Term operator()(Term x) const { return detach(x); }
};

}  // namespace detail::trace

/// Returns the derivative of the sum of `y` with respect to `x`, which has the shape of `x`. The
/// result can be differentiated again and trained through. The model's constructor throws if `y`
/// was not computed from `x`, or if a layer between them has no derivative rule.
template <detail::trace::Array Y, detail::trace::Array X>
detail::trace::Result<detail::trace::Grad, Y, X> grad(const Y& y, const X& x) {
  return call(detail::trace::Grad{}, y, x);
}

/// Returns the same elements, through which no gradient passes.
template <detail::trace::Array X>
detail::trace::Result<detail::trace::Detach, X> detach(const X& x) {
  return call(detail::trace::Detach{}, x);
}

}  // namespace lamina::inline LAMINA_ISA
