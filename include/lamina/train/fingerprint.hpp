// What tells one data set from another of the same size. Its numbers are part of the file format.
//
// They are sums, which are compared with a tolerance. A hash would differ between processors, since
// a data set may compute its samples.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lamina/data/dataset.hpp"

namespace lamina::detail {

// For each tensor of each of 16 evenly spread samples, up to 32 weighted sums. An element goes to
// the sum of its place modulo 32, so each column of a narrow table has a sum of its own.
using Fingerprint = std::vector<double>;

inline constexpr Index fingerprint_samples = 16;
inline constexpr Index fingerprint_sums = 32;

// From 1 to 2, with no pattern that an image could follow.
constexpr double weight_of_element(Index element) {
  constexpr std::uint64_t golden = 0x9E3779B97F4A7C15;
  std::uint64_t bits = static_cast<std::uint64_t>(element + 1) * golden;
  bits = (bits ^ (bits >> 32U)) * golden;
  return static_cast<double>(bits >> 40U) / 0x1p24 + 1;
}

template <class Element>
LAMINA_COLD void add_to_fingerprint(Fingerprint& sums, const Element* elements, Index size) {
  const std::size_t first = sums.size();
  sums.resize(first + to_size((std::min)(size, fingerprint_sums)));
  for (Index i = 0; i < size; ++i) {
    const auto value = static_cast<double>(elements[i]);
    if (!std::isfinite(value)) continue;
    sums[first + to_size(i % fingerprint_sums)] += weight_of_element(i) * value;
  }
}

// It is empty if the samples change with the seed or the epoch, or from one read to the next. So it
// is if a read throws, which the step that needs that sample will report.
template <concepts::Scalar T, concepts::Dataset Data>
LAMINA_COLD Fingerprint fingerprint_of(const Data& data) {
  const auto size = static_cast<Index>(data.size());
  BatcherFor<Data, T> batch{1};
  const auto read = [&](Index round) {
    Fingerprint sums;
    const auto add = [&](const auto&... each) {
      (add_to_fingerprint(sums, each.data(), each.size()), ...);
    };
    for (Index i = 0; i < fingerprint_samples; ++i) {
      const Index index =
          size / fingerprint_samples * i + size % fingerprint_samples * i / fingerprint_samples;
      batch.gather(data, std::span{&index, 1}, Occasion{.seed = Seed{round}, .epoch = round});
      const auto inputs = batch.inputs();
      const auto targets = batch.targets();
      unpack(inputs, add);
      unpack(targets, add);
    }
    return sums;
  };
  try {
    const Fingerprint first = read(0);
    return first == read(1) ? first : Fingerprint{};
  } catch (...) {
    return Fingerprint{};
  }
}

// Throws if over two samples differ. So many may, as after some labels have been corrected.
LAMINA_RARE void compare_fingerprints(const Fingerprint& saved, const Fingerprint& ours) {
  if (ours.empty() || saved.size() != ours.size()) return;
  const std::size_t each = ours.size() / to_size(fingerprint_samples);
  // The least of these is for a sum that only rounding keeps from zero in every sample.
  Fingerprint tolerances(each, 1e-6);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    tolerances[i % each] = (std::max)(tolerances[i % each], 1e-3 * std::abs(saved[i]));
  }
  Index differing = 0;
  for (std::size_t sample = 0; sample < ours.size(); sample += each) {
    bool differs = false;
    for (std::size_t i = 0; i < each; ++i) {
      differs = differs || std::abs(saved[sample + i] - ours[sample + i]) > tolerances[i];
    }
    differing += differs ? 1 : 0;
  }
  if (differing <= 2) return;
  fail("it is of a run on other data: ", differing, " of the ", fingerprint_samples,
       " samples that were compared differ. Use another directory to start afresh, or set "
       "check_data = false");
}

}  // namespace lamina::detail
