// `initialize` replaces the initial values that layers give their parameters, with one of the
// initialisers of ops/initialisers.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/core/pattern.hpp"
#include "lamina/model/named.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/ops/initialisers.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Returns the indices in `entries` of the parameters that match `pattern` and have at least
// `min_rank` axes. Throws if there are none.
LAMINA_LAZY std::vector<std::size_t> parameters_to_initialise(
    const std::vector<TensorInfo>& entries, std::string_view pattern, std::size_t min_rank) {
  std::vector<std::size_t> chosen;
  bool matched = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].trained() || !matches(pattern, entries[i].name)) continue;
    matched = true;
    if (entries[i].shape().size() >= min_rank) chosen.push_back(i);
  }
  if (!matched) fail("no parameter matches \"", pattern, "\". ", nearest_names(entries, pattern));
  if (chosen.empty()) {
    fail("Kaiming and Xavier need two or more axes, which no parameter that matches \"", pattern,
         "\" has");
  }
  return chosen;
}

// This is `initialize` without the types of the model and the initialiser.
template <concepts::Scalar T, concepts::Device D>
void initialise_parameters(const std::vector<TensorInfo>& entries, State<D>& state,
                           std::string_view pattern, const AnyInitialiser& initialiser, Seed seed) {
  const std::vector<std::size_t> chosen = parameters_to_initialise(
      entries, pattern, initialiser.fan == AnyInitialiser::Fan::none ? 0 : 2);
  const auto with_sampler = [&](const TensorInfo& entry, const auto& use) {
    const AnyInitialiser scaled = scaled_for(entry.shape(), initialiser);
    if (scaled.is_normal) {
      use(sampler_for<T>(scaled.normal, entry.name));
    } else {
      use(sampler_for<T>(scaled.uniform, entry.name));
    }
  };
  // Making every sampler first means that a bad setting throws before anything is written.
  for (const std::size_t index : chosen) with_sampler(entries[index], [](auto /*sampler*/) {});

  for (const std::size_t index : chosen) {
    const TensorInfo& entry = entries[index];
    Tensor<Shape<dynamic>, Cpu, T> values(entry.size());
    // A new model draws its values from pass 0 of this stream, so pass 1 is independent of those.
    const RandomStream stream{seed, Purpose::initialisation, entry.stream, 1};
    with_sampler(entry, [&](auto sampler) {
      const ops::DrawPair<decltype(sampler), T> draw{sampler, stream, values.data(), entry.size()};
      for_each_position(Queue<Cpu>::current(), divide_up(entry.size(), 2), draw);
    });
    if (entry.spec.zero_row >= 0) {
      const Index width = entry.size() / entry.shape()[0];
      std::fill_n(values.data() + entry.spec.zero_row * width, width, T(0));
    }
    state.write(entry, values.data());
  }
}

}  // namespace detail

/// Draws new values for the parameters that `pattern` matches, as in "fc", "*.weight" or "*".
/// Kaiming and Xavier skip parameters with fewer than two axes, and an `Embedding`'s padding row is
/// set to zeros. The values depend only on the seed and on the tensor's position in the model.
/// Throws, and leaves the model as it was, if there is nothing to draw or a setting is out of
/// range.
template <concepts::Model M, detail::Initialiser Init>
void initialize(M& model, std::string_view pattern, const Init& initialiser, Seed seed) {
  static_assert(!std::is_const_v<M>, "initialize needs a model that is not const");
  if constexpr (!std::is_const_v<M> && detail::check_trainable<typename M::Scalar>()) {
    detail::initialise_parameters<typename M::Scalar>(detail::Access::entries(model),
                                                      detail::Access::state(model), pattern,
                                                      detail::erase_initialiser(initialiser), seed);
  }
}

/// Calls `initialize` with the model's own seed.
template <concepts::Model M, detail::Initialiser Init>
void initialize(M& model, std::string_view pattern, const Init& initialiser) {
  initialize(model, pattern, initialiser, model.seed());
}

}  // namespace lamina::inline LAMINA_ISA
