// These functions read and write a model's parameters, gradients and buffers by name. The names and
// the order of axes are PyTorch's, as in files, whatever order the model stores a tensor in.
//
// Any tensor can also be read or written as a `Shape<dynamic>`, which is all of its elements in a
// row.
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

// Returns the Levenshtein distance: how many characters must be inserted, removed or replaced to
// turn one text into the other.
LAMINA_LAZY Index edit_distance(std::string_view from, std::string_view to) {
  // `costs[j]` is the distance from the part of `from` read so far to the first j characters of
  // `to`.
  std::vector<Index> costs(to.size() + 1);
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

// Returns a sentence that suggests up to three tensors, for a message about an unknown name or
// pattern.
LAMINA_LAZY std::string nearest_names(const std::vector<TensorInfo>& entries,
                                      std::string_view name) {
  if (entries.empty()) return "The model has no tensors";
  std::vector<Index> distances;
  for (const TensorInfo& entry : entries) {
    // The name may be meant as a prefix, such as "layer1" for "layer1.0.weight". So it is also
    // compared with each tensor's name cut off at the next dot.
    const std::string_view start =
        std::string_view{entry.name}.substr(0, entry.name.find('.', name.size() - 1));
    distances.push_back((std::min)(edit_distance(name, entry.name), edit_distance(name, start)));
  }
  constexpr Index already_shown = Index{1} << 30;
  std::string out = "The nearest names are ";
  for (std::size_t count = 0; count < 3 && count < entries.size(); ++count) {
    const auto nearest = std::min_element(distances.begin(), distances.end());
    out += text(count > 0 ? ", \"" : "\"", entries[to_size(nearest - distances.begin())].name, '"');
    *nearest = already_shown;
  }
  return out;
}

// Returns the tensor with this name. Throws if there is none.
LAMINA_LAZY const TensorInfo& entry_named(const std::vector<TensorInfo>& entries,
                                          std::string_view name) {
  for (const TensorInfo& entry : entries) {
    if (entry.name == name) return entry;
  }
  fail("the model has no tensor \"", name, "\". ", nearest_names(entries, name));
}

// A TensorKind says what a caller expects a name to refer to.
enum class TensorKind : std::uint8_t { parameter, buffer, gradient };

// Returns the tensor with this name. Throws unless it has this kind, element type and extents. The
// first extent may be `dynamic`. If `flat` is true, there is one extent, which is the number of
// elements.
LAMINA_LAZY const TensorInfo& checked_entry(const std::vector<TensorInfo>& entries,
                                            std::string_view name, TensorKind kind, DType type,
                                            std::span<const Index> extents, bool flat) {
  const TensorInfo& entry = entry_named(entries, name);
  if (entry.trained() && kind == TensorKind::buffer)
    fail('"', name, "\" is a parameter, not a buffer");
  if (!entry.trained() && kind != TensorKind::buffer)
    fail('"', name, "\" is a buffer, not a parameter");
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

// Returns a copy of a tensor as shape S. Throws as `checked_entry` does.
template <concepts::Shape S, concepts::Element T, concepts::Device D>
Tensor<S, Cpu, T> get_tensor(const std::vector<TensorInfo>& entries, const State<D>& state,
                             std::string_view name, TensorKind kind) {
  const TensorInfo& entry = checked_entry(entries, name, kind, dtype_of<T>, S::extents, is_flat<S>);
  Tensor<S, Cpu, T> values;
  if constexpr (S::is_dynamic) {
    ExtentsOf<S> extents{entry.size()};
    if constexpr (!is_flat<S>) std::copy_n(entry.shape().begin(), extents.size(), extents.begin());
    values = Tensor<S, Cpu, T>(extents);
  }
  if (kind == TensorKind::gradient) {
    state.read_gradient(entry, values.data());
  } else {
    state.read(entry, values.data());
  }
  return values;
}

// Replaces a tensor with `values`, which may be on any device. Throws as `checked_entry` does.
template <TensorKind Wanted, concepts::Model M, concepts::Tensor X>
void set_tensor(M& model, std::string_view name, const X& values) {
  using T = typename X::Element;
  constexpr bool writable = !std::is_const_v<M>;
  constexpr bool typed = std::same_as<T, typename M::Scalar> ||
                         (Wanted == TensorKind::buffer && std::same_as<T, std::int64_t>);
  static_assert(writable, "setting a tensor needs a model that is not const");
  static_assert(typed, "setting a tensor needs elements of the model's Scalar");
  if constexpr (writable && typed) {
    const TensorInfo& entry = checked_entry(Access::entries(model), name, Wanted, dtype_of<T>,
                                            values.extents(), is_flat<typename X::Shape>);
    if (values.size() != entry.size()) fail("the tensor for \"", name, "\" was moved from");
    Storage<Cpu> host{entry.bytes()};
    transfer<Cpu, typename X::Device>(host.data(), values.data(), entry.bytes());
    if constexpr (Wanted == TensorKind::gradient) {
      Access::state(model).write_gradient(entry, host.data());
    } else {
      Access::state(model).write(entry, host.data());
    }
  }
}

// Returns the names of the parameters if `trained` is true, and otherwise those of the buffers.
LAMINA_LAZY std::vector<std::string> names_of(const std::vector<TensorInfo>& entries,
                                              bool trained) {
  std::vector<std::string> names;
  for (const TensorInfo* entry : in_order_of_use(entries)) {
    if (entry->trained() == trained) names.push_back(entry->name);
  }
  return names;
}

}  // namespace detail

/// Returns the names of the model's parameters, in the order of its layers.
template <concepts::Model M>
std::vector<std::string> parameter_names(const M& model) {
  return detail::names_of(detail::Access::entries(model), true);
}

/// Returns the names of the tensors that are saved but not trained, such as batch norm's
/// statistics.
template <concepts::Model M>
std::vector<std::string> buffer_names(const M& model) {
  return detail::names_of(detail::Access::entries(model), false);
}

/// Returns the extents of a parameter or a buffer. Throws if the model has no tensor of this name.
template <concepts::Model M>
std::vector<Index> tensor_shape(const M& model, std::string_view name) {
  const auto shape = detail::entry_named(detail::Access::entries(model), name).shape();
  return {shape.begin(), shape.end()};
}

/// Returns a copy of a parameter, on the CPU. Throws if there is no parameter of this name and
/// shape.
template <concepts::Shape S = Shape<dynamic>, concepts::Model M>
Tensor<S, Cpu, typename M::Scalar> get_parameter(const M& model, std::string_view name) {
  return detail::get_tensor<S, typename M::Scalar>(detail::Access::entries(model),
                                                   detail::Access::state(model), name,
                                                   detail::TensorKind::parameter);
}

/// Returns a copy of a parameter's gradient, on the CPU. Throws if there is no parameter of this
/// name and shape.
template <concepts::Shape S = Shape<dynamic>, concepts::Model M>
Tensor<S, Cpu, typename M::Scalar> get_gradient(const M& model, std::string_view name) {
  return detail::get_tensor<S, typename M::Scalar>(detail::Access::entries(model),
                                                   detail::Access::state(model), name,
                                                   detail::TensorKind::gradient);
}

/// Returns a copy of a buffer, on the CPU. `Element` is the model's Scalar unless it is given, and
/// must be `std::int64_t` for a counter. Throws if there is no buffer of this name, shape and type.
template <concepts::Shape S = Shape<dynamic>, class Element = void, concepts::Model M>
auto get_buffer(const M& model, std::string_view name) {
  using T = std::conditional_t<std::is_void_v<Element>, typename M::Scalar, Element>;
  return detail::get_tensor<S, T>(detail::Access::entries(model), detail::Access::state(model),
                                  name, detail::TensorKind::buffer);
}

/// Replaces a parameter with a tensor from any device. `backward` refuses passes that were run
/// before this call. Throws if there is no parameter of this name and shape.
template <concepts::Model M, concepts::Tensor X>
void set_parameter(M& model, std::string_view name, const X& values) {
  detail::set_tensor<detail::TensorKind::parameter>(model, name, values);
}

/// Replaces a parameter's gradient. Throws if there is no parameter of this name and shape.
template <concepts::Model M, concepts::Tensor X>
void set_gradient(M& model, std::string_view name, const X& values) {
  detail::set_tensor<detail::TensorKind::gradient>(model, name, values);
}

/// Replaces a buffer, as `set_parameter` does a parameter. Throws if there is no buffer of this
/// name, shape and type.
template <concepts::Model M, concepts::Tensor X>
void set_buffer(M& model, std::string_view name, const X& values) {
  detail::set_tensor<detail::TensorKind::buffer>(model, name, values);
}

}  // namespace lamina::inline LAMINA_ISA
