// A model's tensors by name, with the names and the order of axes that they have in files.
//
// Any of them can also be read or written as a `Shape<dynamic>`: all of its elements in a row.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/core/tensor.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// How many characters must be inserted, removed or replaced to make one text the other.
LAMINA_LAZY Index edit_distance(std::string_view from, std::string_view to) {
  std::vector<Index> costs(to.size() + 1);  // from what was read so far to each start of `to`
  for (std::size_t j = 0; j < costs.size(); ++j) costs[j] = static_cast<Index>(j);
  for (const char character : from) {
    Index diagonal = costs[0]++;
    for (std::size_t j = 1; j < costs.size(); ++j) {
      const Index replaced = diagonal + (character == to[j - 1] ? 0 : 1);
      diagonal = costs[j];
      costs[j] = (std::min)(replaced, (std::min)(costs[j], costs[j - 1]) + 1);
    }
  }
  return costs.back();
}

// The end of a message about a name or a pattern that was not found.
LAMINA_LAZY std::string nearest_names(std::span<const TensorInfo> entries, std::string_view name) {
  if (entries.empty()) return "The model has no tensors";
  std::vector<Index> distances;
  for (const TensorInfo& entry : entries) {
    // A mistyped start of a name is as near as a mistyped whole.
    const std::string_view start =
        std::string_view{entry.name}.substr(0, entry.name.find('.', name.size() - 1));
    distances.push_back((std::min)(edit_distance(name, entry.name), edit_distance(name, start)));
  }
  constexpr Index shown = Index{1} << 30;
  std::string out = "The nearest names are ";
  for (std::size_t count = 0; count < 3 && count < entries.size(); ++count) {
    const auto nearest = std::min_element(distances.begin(), distances.end());
    out += text(count > 0 ? ", \"" : "\"", entries[to_size(nearest - distances.begin())].name, '"');
    *nearest = shown;
  }
  return out;
}

LAMINA_LAZY const TensorInfo& entry_named(std::span<const TensorInfo> entries,
                                          std::string_view name) {
  for (const TensorInfo& entry : entries) {
    if (entry.name == name) return entry;
  }
  fail("the model has no tensor \"", name, "\". ", nearest_names(entries, name));
}

// What a model holds under a name.
enum class Held : std::uint8_t { parameter, buffer, gradient };

// The entry, if it holds such a tensor with this type and these extents. Only the first may be
// dynamic.
LAMINA_LAZY const TensorInfo& entry_for(std::span<const TensorInfo> entries, std::string_view name,
                                        Held held, DType type, std::span<const Index> extents,
                                        bool flat) {
  const TensorInfo& entry = entry_named(entries, name);
  if (entry.trained() && held == Held::buffer) fail('"', name, "\" is a parameter, not a buffer");
  if (!entry.trained() && held != Held::buffer) fail('"', name, "\" is a buffer, not a parameter");
  if (type != entry.type) {
    fail('"', name, "\" holds ", entry.type == DType::i64 ? "std::int64_t" : "the model's Scalar");
  }
  const auto fits = [](Index given, Index own) { return given == dynamic || given == own; };
  const std::span<const Index> shape = entry.shape();
  if (flat ? fits(extents[0], entry.size())
           : std::equal(extents.begin(), extents.end(), shape.begin(), shape.end(), fits)) {
    return entry;
  }
  std::string given = text(extents);
  if (given.starts_with("[-1")) given.replace(1, 2, "dynamic");
  fail('"', name, "\" has shape ", shape, ", not ", given);
}

template <concepts::Shape S>
inline constexpr bool is_flat = S::is_dynamic && S::rank == 1;

template <concepts::Shape S, concepts::Element T>
Tensor<S, Cpu, T> get_held(const concepts::Model auto& model, std::string_view name, Held held) {
  const TensorInfo& entry =
      entry_for(Access::entries(model), name, held, dtype_of<T>, S::extents, is_flat<S>);
  Tensor<S, Cpu, T> values;
  if constexpr (S::is_dynamic) values = Tensor<S, Cpu, T>(entry.size() / RowOf<S>::size);
  if (held == Held::gradient) {
    Access::state(model).read_gradient(entry, values.data());
  } else {
    Access::state(model).read(entry, values.data());
  }
  return values;
}

template <Held Which, concepts::Model M, concepts::Tensor X>
void set_held(M& model, std::string_view name, const X& values) {
  using T = typename X::Element;
  constexpr bool writable = !std::is_const_v<M>;
  constexpr bool typed = std::same_as<T, typename M::Scalar> ||
                         (Which == Held::buffer && std::same_as<T, std::int64_t>);
  static_assert(writable, "setting a tensor needs a model that is not const");
  static_assert(typed, "setting a tensor needs elements of the model's Scalar");
  if constexpr (writable && typed) {
    const TensorInfo& entry = entry_for(Access::entries(model), name, Which, dtype_of<T>,
                                        values.extents(), is_flat<typename X::Shape>);
    if (values.size() != entry.size()) fail("the tensor for \"", name, "\" was moved from");
    Storage<Cpu> host{entry.bytes()};
    transfer<Cpu, typename X::Device>(host.data(), values.data(), entry.bytes());
    if constexpr (Which == Held::gradient) {
      Access::state(model).write_gradient(entry, host.data());
    } else {
      Access::state(model).write(entry, host.data());
    }
  }
}

LAMINA_LAZY std::vector<std::string> names_of(std::span<const TensorInfo> entries, bool trained) {
  std::vector<std::string> names;
  for (const TensorInfo& entry : entries) {
    if (entry.trained() == trained) names.push_back(entry.name);
  }
  return names;
}

}  // namespace detail

/// The names of the model's parameters, in the order of its layers.
template <concepts::Model M>
std::vector<std::string> parameter_names(const M& model) {
  return detail::names_of(detail::Access::entries(model), true);
}

/// The names of the tensors that are saved but not trained, such as batch norm's statistics.
template <concepts::Model M>
std::vector<std::string> buffer_names(const M& model) {
  return detail::names_of(detail::Access::entries(model), false);
}

/// The extents of a parameter or a buffer. Throws if the model has neither of this name.
template <concepts::Model M>
std::vector<Index> tensor_shape(const M& model, std::string_view name) {
  const auto shape = detail::entry_named(detail::Access::entries(model), name).shape();
  return {shape.begin(), shape.end()};
}

/// A copy of a parameter, on the CPU. Throws if there is none of this name and shape.
template <concepts::Shape S = Shape<dynamic>, concepts::Model M>
Tensor<S, Cpu, typename M::Scalar> get_parameter(const M& model, std::string_view name) {
  return detail::get_held<S, typename M::Scalar>(model, name, detail::Held::parameter);
}

/// A copy of a parameter's gradient, on the CPU. It throws as `get_parameter` does.
template <concepts::Shape S = Shape<dynamic>, concepts::Model M>
Tensor<S, Cpu, typename M::Scalar> get_gradient(const M& model, std::string_view name) {
  return detail::get_held<S, typename M::Scalar>(model, name, detail::Held::gradient);
}

/// A copy of a buffer, on the CPU. `Element` is the model's Scalar unless given, and a counter's is
/// `std::int64_t`. Throws if there is no buffer of this name, shape and type.
template <concepts::Shape S = Shape<dynamic>, class Element = void, concepts::Model M>
auto get_buffer(const M& model, std::string_view name) {
  using T = std::conditional_t<std::is_void_v<Element>, typename M::Scalar, Element>;
  return detail::get_held<S, T>(model, name, detail::Held::buffer);
}

/// Replaces a parameter with a tensor on any device, which makes earlier passes out of date. Throws
/// if there is no parameter of this name and shape.
template <concepts::Model M, concepts::Tensor X>
void set_parameter(M& model, std::string_view name, const X& values) {
  detail::set_held<detail::Held::parameter>(model, name, values);
}

/// Replaces a parameter's gradient. It throws as `set_parameter` does.
template <concepts::Model M, concepts::Tensor X>
void set_gradient(M& model, std::string_view name, const X& values) {
  detail::set_held<detail::Held::gradient>(model, name, values);
}

/// As `set_parameter`, for a buffer. Throws if there is none of this name, shape and type.
template <concepts::Model M, concepts::Tensor X>
void set_buffer(M& model, std::string_view name, const X& values) {
  detail::set_held<detail::Held::buffer>(model, name, values);
}

}  // namespace lamina::inline LAMINA_ISA
