// Compares functions with PyTorch's, traced and on tensors, in float and in double.
// tests/interop/function_cases.py computes the other side.
//
// A test lists its functions in a struct, and names a case that has the same list:
//
//   struct Roots {
//     static void list(auto& check, auto x, auto y) { check("hypot", sqrt(x * x + y * y)); }
//   };
//   parity::functions<Roots, Shape<3>, Shape<3>>("family/case");
//
// Which function a model computes, and which of its derivatives, is decided at run time. So one
// Model type serves a whole list, and a list can be used again for another case at no cost.
//
// Every result is flattened to a row for each sample, and one with no batch axis is repeated in
// each row. The derivative of such rows is the gradient of their weighted sum with respect to each
// real input, side by side. That is a row for each sample again, so the step can be repeated.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/model/check_gradients.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/ops/assign.hpp"
#include "lamina/trace/grad.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"
#include "support/recording.hpp"

namespace parity {

struct FunctionChecks {
  // Finite differences need finite inputs that are away from every kink.
  bool finite_differences = true;
  bool empty_batch = true;
};

namespace function_parity {

using detail::DType;
using detail::ElementType;
using detail::trace::Term;

// A row is padded with zeros to this many elements.
inline constexpr Index width = 256;
using Row = Shape<width>;

// This says what the next model computes, and receives what its trace found.
struct Request {
  std::string function;
  int order = 0;
  Index row_size = 0;
  detail::trace::Extents extents{};
  ElementType type{};
};
inline Request request;

inline Term as_rows(Term y, detail::SymInt batch) {
  const detail::SymInt size = product(y.extents());
  y = cast(y, ElementType::real);
  if (size.is_static()) return expand(reshape(y, {1, size}), {batch, size});
  return reshape(y, {batch, size.linear});
}

inline Term side_by_side(const std::vector<Term>& pieces, detail::SymInt batch) {
  Term row = full(*pieces[0].graph, {batch, width}, ElementType::real, 0);
  request.row_size = 0;
  for (const Term piece : pieces) {
    REQUIRE(request.row_size + piece.extent(1).constant <= width);
    row = insert(row, piece, 1, request.row_size);
    request.row_size += piece.extent(1).constant;
  }
  return row;
}

// Returns the padded rows of the requested derivative of y.
inline Term requested_rows(Term y, const std::vector<Term>& inputs, Term weights) {
  const detail::SymInt batch = weights.extent(0);
  request.extents = y.extents();
  request.type = y.type();
  Term rows = side_by_side({as_rows(y, batch)}, batch);
  for (int order = 0; order < request.order; ++order) {
    std::vector<Term> gradients;
    for (const Term x : inputs) {
      if (x.type() != ElementType::real) continue;
      // The detached term lets `grad` give zeros for an input that the function does not use.
      const Term objective = rows * weights + detach(slice(as_rows(x, batch), 1, 0, 1));
      gradients.push_back(as_rows(gradient_of_sum(objective, x), batch));
    }
    rows = side_by_side(gradients, batch);
  }
  return rows;
}

template <class Functions>
struct Probe {
  template <class Weights, class... X>
  static Weights forward(Weights weights, X... x) {
    using detail::trace::Handles;
    auto& tracer = detail::trace::Tracer::current("the test");
    Term y;
    const auto check = [&](std::string_view name, const auto& value) {
      if (name == request.function) y = tracer.term_of(Handles::of(value));
    };
    Functions::list(check, x...);
    const std::vector<Term> inputs{tracer.term_of(Handles::of(x))...};
    const Term rows = requested_rows(y, inputs, tracer.term_of(Handles::of(weights)));
    return Handles::make<Weights>(tracer.handle_of(rows));
  }
};

// These are the parts of a model that a comparison needs, without the model's type.
struct Runner {
  // Each of these two takes a number of samples. `backward` returns the rows of the next
  // derivative.
  std::function<Values(Index)> predict;
  std::function<std::vector<Values>(Index)> backward;
  std::function<void()> finite_differences;
};

// A Comparison holds what PyTorch computed for one case.
class Comparison {
 public:
  Comparison(std::string_view name, DType precision)
      : prefix_(detail::text(name.substr(name.find('/') + 1), '/')),
        path_(detail::text(LAMINA_FIXTURES, "/pytorch_", name.substr(0, name.find('/')),
                           ".safetensors")),
        precision_(precision) {}

  template <concepts::Tensor X>
  X input(std::size_t number) const {
    return file_.get<X>(detail::text(prefix_, "input", number));
  }

  // Checks a result on tensors, and notes that the list has this function.
  void expect_tensor(std::string_view function, const Values& actual, ElementType type) {
    functions_.emplace_back(function);
    const std::string key = key_of(function, 0);
    INFO(key << " on tensors");
    const Values expected = read(key);
    CHECK(actual.extents == expected.extents);
    CHECK(type == type_of(key));
    expect_close(actual.elements, expected.elements);
  }

  // Checks every function that `expect_tensor` has seen. `make` builds a model for `request`.
  void expect_traced(const std::function<Runner()>& make, Index samples, FunctionChecks checks) {
    for (const std::string& function : functions_) {
      for (int order = 0; has(key_of(function, order)); ++order) {
        const std::string key = key_of(function, order);
        INFO(key << " traced, in " << (precision_ == DType::f32 ? "float" : "double"));
        request = Request{function, order};
        const Runner runner = make();
        expect_prediction(key, runner.predict(samples));
        if (checks.empty_batch) CHECK(runner.predict(0).elements.empty());
        if (!has(key_of(function, order + 1))) continue;
        INFO("the backward pass");
        expect_close(joined(runner.backward(samples)), read(key_of(function, order + 1)).elements);
        if (checks.empty_batch) CHECK(joined(runner.backward(0)).empty());
        if (checks.finite_differences && runner.finite_differences) runner.finite_differences();
      }
    }
    for (const std::string& name : file_.names()) {
      if (!name.starts_with(prefix_) || name.starts_with(prefix_ + "input")) continue;
      if (name.ends_with('\'')) continue;
      INFO("only PyTorch has " << name);
      CHECK(std::ranges::count(functions_, name.substr(prefix_.size())) == 1);
    }
  }

 private:
  std::string key_of(std::string_view function, int order) const {
    return detail::text(prefix_, function, std::string(detail::to_size(order), '\''));
  }
  bool has(const std::string& key) const { return reader_.find(key) != nullptr; }

  ElementType type_of(const std::string& key) const {
    const std::string_view type = reader_.at(key).dtype;
    if (type == "BOOL") return ElementType::boolean;
    if (type == "U8") return ElementType::u8;
    if (type == "I32") return ElementType::i32;
    return type == "I64" ? ElementType::i64 : ElementType::real;
  }

  Values read(const std::string& key) const {
    const auto& shape = reader_.at(key).shape;
    const DType type = type_of(key) == ElementType::real ? DType::f64 : DType::i64;
    std::size_t bytes = detail::size_of(type);
    for (const Index extent : shape) bytes *= detail::to_size(extent);
    detail::Storage<Cpu> host{bytes};
    reader_.read(key, type, host.data());
    return values_at(host.data(), type, shape);
  }

  void expect_prediction(const std::string& key, const Values& padded) const {
    const Values expected = read(key);
    Index rows = padded.extents[0];
    if (request.order == 0) {
      std::vector<Index> extents;
      for (const detail::SymInt& extent : request.extents) {
        extents.push_back(extent.constant + extent.linear * rows);
      }
      CHECK(extents == expected.extents);
      CHECK(request.type == type_of(key));
      if (product(request.extents).is_static()) rows = 1;
    }
    Elements actual;
    for (Index row = 0; row < rows; ++row) {
      const auto first = padded.elements.begin() + row * width;
      actual.insert(actual.end(), first, first + request.row_size);
    }
    expect_close(actual, expected.elements);
  }

  // Puts the gradients of the inputs side by side.
  static Elements joined(const std::vector<Values>& gradients) {
    Elements result;
    for (Index row = 0; row < gradients[0].extents[0]; ++row) {
      for (const Values& each : gradients) {
        const Index size = std::ssize(each.elements) / each.extents[0];
        const auto first = each.elements.begin() + row * size;
        result.insert(result.end(), first, first + size);
      }
    }
    return result;
  }

  // NaN and the infinities must match. Any other element may be 32 epsilons from PyTorch's,
  // relative to its own size or, for the terms that cancel, to 1.
  void expect_close(const Elements& actual, const Elements& expected) const {
    REQUIRE(actual.size() == expected.size());
    const bool is_float = precision_ == DType::f32;
    const double epsilon = is_float ? double{std::numeric_limits<float>::epsilon()}
                                    : std::numeric_limits<double>::epsilon();
    std::string report;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const double wanted = is_float ? double{static_cast<float>(expected[i])} : expected[i];
      if (actual[i] == wanted || (std::isnan(actual[i]) && std::isnan(wanted))) continue;
      const double error = std::abs(actual[i] - wanted) / (std::max)(std::abs(wanted), 1.0);
      if (error <= 32 * epsilon) continue;
      report += detail::text("\nelement ", i, " is ", actual[i], ", and PyTorch's is ", wanted);
    }
    INFO(report);
    CHECK(report.empty());
  }

  std::string prefix_;
  std::string path_;
  DType precision_;
  SafeTensorsFile file_{path_};
  detail::SafeTensorsReader reader_{path_};
  std::vector<std::string> functions_;
};

inline void expect_size(std::string_view function, Index size, bool has_batch) {
  INFO(function << " on empty tensors");
  CHECK((size == 0) == has_batch);
}

template <concepts::Scalar T>
Batch<Row, support::Tested, T> weights_for(Index samples) {
  Batch<Row, Cpu, T> weights(samples);
  for (Index row = 0; row < samples; ++row) {
    for (Index i = 0; i < width; ++i) {
      weights(row, i) = static_cast<T>((7 * row + 3 * i) % 11 - 5) / 4 + T{0.125};
    }
  }
  return weights.template to<support::Tested>();
}

template <class F, concepts::Scalar T>
using BatchOf = Batch<detail::ShapeOf<F>, support::Tested, typename detail::Typed<F, T>::Element>;

template <class... In>
struct InputsAfterWeights;
template <class A>
struct InputsAfterWeights<A> : std::type_identity<Inputs<Named<"w", Row>, Named<"a", A>>> {};
template <class A, class B>
struct InputsAfterWeights<A, B>
    : std::type_identity<Inputs<Named<"w", Row>, Named<"a", A>, Named<"b", B>>> {};
template <class A, class B, class C>
struct InputsAfterWeights<A, B, C>
    : std::type_identity<Inputs<Named<"w", Row>, Named<"a", A>, Named<"b", B>, Named<"c", C>>> {};

// Appends the gradient of input N if that is real. An input that the function does not use has
// none, and gets zeros.
template <class F, std::size_t N>
void add_gradient(std::vector<Values>& gradients, const auto& pass, const auto& x) {
  if constexpr (concepts::StaticShape<F>) {
    try {
      gradients.push_back(values_of(pass.template input_gradient<N + 1>()));
    } catch (const Error& error) {
      CHECK(std::string_view{error.what()}.starts_with("no output depends on input"));
      gradients.push_back(values_of(x));
      std::ranges::fill(gradients.back().elements, 0);
    }
  }
}

template <class Functions, concepts::Scalar T, class... In, std::size_t... N>
void compare(std::string_view name, FunctionChecks checks, std::index_sequence<N...> /*inputs*/) {
  Comparison pytorch{name, detail::dtype_of<T>};
  const std::tuple all{pytorch.input<BatchOf<In, T>>(N)...};
  const Index samples = std::get<0>(all).extent(0);
  bool is_empty = false;
  const auto check = [&]<class Y>(std::string_view function, const Y& y) {
    if (is_empty) return expect_size(function, y.size(), Y::Shape::is_dynamic);
    constexpr ElementType type = detail::trace::element_type_for<typename Y::Element>;
    pytorch.expect_tensor(function, values_of(cast<double>(y)), type);
  };
  Functions::list(check, std::get<N>(all)...);
  is_empty = true;
  if (checks.empty_batch) Functions::list(check, BatchOf<In, T>(0)...);

  using M = Model<Probe<Functions>, typename InputsAfterWeights<In...>::type, support::Tested, T>;
  const auto first = [&](Index count) {
    return std::tuple{weights_for<T>(count), BatchOf<In, T>(std::get<N>(all).slice(0, count))...};
  };
  const auto make = [&] {
    const auto model = std::make_shared<M>();
    Runner runner;
    runner.predict = [=](Index count) { return values_of(model->predict(first(count))); };
    runner.backward = [=](Index count) {
      auto pass = model->forward(first(count), {.input_gradient = true});
      model->backward(pass, weights_for<T>(count));
      std::vector<Values> gradients;
      (add_gradient<In, N>(gradients, pass, std::get<N>(all).slice(0, count)), ...);
      return gradients;
    };
    if constexpr (std::same_as<T, double>) {
      runner.finite_differences = [=] {
        CHECK_NOTHROW(check_gradients(*model, first(samples), {.max_elements = 8}));
      };
    }
    return runner;
  };
  pytorch.expect_traced(make, samples, checks);
}

}  // namespace function_parity

// Checks each function of a list against the case "family/name": its shape, its element type, its
// value, and the derivatives that the case has, both from `grad` and from the backward pass. `In`
// are the shapes of one sample of one to three inputs, with `Of` for integers.
template <class Functions, class... In>
void functions(std::string_view name, FunctionChecks checks = {}) {
  function_parity::compare<Functions, float, In...>(name, checks, std::index_sequence_for<In...>{});
  function_parity::compare<Functions, double, In...>(name, checks,
                                                     std::index_sequence_for<In...>{});
}

}  // namespace parity
