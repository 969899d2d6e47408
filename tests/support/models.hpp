// Helpers for tests that look inside models.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/lamina.hpp"
#include "support/device.hpp"
#include "support/elements.hpp"

namespace support {

template <class Net, class In, class T = float>
using TestModel = lamina::Model<Net, In, Tested, T>;

template <lamina::concepts::StaticShape S, lamina::concepts::Scalar T = float>
lamina::Batch<S, lamina::Cpu, T> random_batch(lamina::Index samples, int seed = 1) {
  lamina::Batch<S, lamina::Cpu, T> x(samples);
  lamina::fill_normal(x, lamina::Seed{seed});
  return x;
}

/// 0, 1, 2 and so on, starting again at `classes`.
inline lamina::Labels cycling_labels(lamina::Index samples, lamina::Index classes) {
  lamina::Labels labels(samples);
  for (lamina::Index i = 0; i < samples; ++i) labels(i) = i % classes;
  return labels;
}

Elements elements(const auto& numbers)
  requires(!lamina::concepts::Tensor<decltype(numbers)>)
{
  return {numbers.begin(), numbers.end()};
}

/// The largest difference between two tensors or ranges, or infinity if their sizes differ or one
/// has a NaN.
double distance(const auto& a, const auto& b) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Elements first = elements(a);
  const Elements second = elements(b);
  if (first.size() != second.size()) return infinity;
  double largest = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const double gap = std::abs(first[i] - second[i]);
    largest = std::isnan(gap) ? infinity : (std::max)(largest, gap);
  }
  return largest;
}

/// Waits for a step, and so for its error.
double loss_of(const auto& result) { return result; }

std::vector<std::string> names_in(const lamina::concepts::Model auto& model) {
  std::vector<std::string> names;
  for (const auto& entry : lamina::detail::Access::entries(model)) names.push_back(entry.name);
  return names;
}

const lamina::detail::TensorInfo& entry_of(const lamina::concepts::Model auto& model,
                                           std::string_view name) {
  for (const auto& entry : lamina::detail::Access::entries(model)) {
    if (entry.name == name) return entry;
  }
  lamina::detail::fail("the model has no tensor ", name);
}

/// A parameter or a buffer, in PyTorch's order.
template <lamina::concepts::Model M>
std::vector<typename M::Scalar> values_of(const M& model, std::string_view name) {
  const auto& entry = entry_of(model, name);
  std::vector<typename M::Scalar> values(lamina::detail::to_size(entry.size()));
  lamina::detail::Access::state(model).read(entry, values.data());
  return values;
}

template <lamina::concepts::Model M>
void set_values(M& model, std::string_view name, const std::vector<typename M::Scalar>& values) {
  const auto& entry = entry_of(model, name);
  if (std::ssize(values) != entry.size()) lamina::detail::fail(name, " has another size");
  lamina::detail::Access::state(model).write(entry, values.data());
}

/// The parameters and then the buffers.
template <lamina::concepts::Model M>
Elements all_values(const M& model) {
  Elements values = elements(model.parameters());
  for (const auto& entry : lamina::detail::Access::entries(model)) {
    if (entry.trained() || entry.type == lamina::detail::DType::i64) continue;
    for (const auto value : values_of(model, entry.name)) values.push_back(value);
  }
  return values;
}

/// Whether two models' parameters and buffers have the same bits.
template <lamina::concepts::Model M>
bool same_state(const M& a, const M& b) {
  const auto& entries = lamina::detail::Access::entries(a);
  return std::all_of(entries.begin(), entries.end(), [&](const auto& entry) {
    std::vector<std::byte> first(entry.bytes());
    std::vector<std::byte> second(entry.bytes());
    lamina::detail::Access::state(a).read(entry, first.data());
    lamina::detail::Access::state(b).read(entry, second.data());
    return first == second;
  });
}

/// Returns the name, the layer and the FLOPs forward and backward of each row of a profile.
std::vector<std::string> profile_of(const auto& model, const auto& x) {
  std::vector<std::string> rows;
  for (const auto& row : lamina::detail::measure_layers(model, x, {1})) {
    const auto flops = [](const lamina::detail::PassCost& cost) {
      return cost.runs ? lamina::detail::text(cost.flops) : "-";
    };
    rows.push_back(lamina::detail::text(row.name, '|', row.layer, '|', flops(row.forward), '|',
                                        flops(row.backward)));
  }
  return rows;
}

}  // namespace support
