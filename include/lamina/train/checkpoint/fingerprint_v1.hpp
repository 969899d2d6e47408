// The fingerprint in a checkpoint of version 1, which covers only 16 samples of the training set.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "lamina/train/checkpoint/fingerprint.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr Index fingerprint_v1_samples = 16;

// For each tensor of each of the evenly spread samples, up to 32 weighted sums.
LAMINA_LAZY std::vector<double> fingerprint_v1(const SampleSource& source) {
  std::vector<double> sums;
  std::vector<SampleTensor> tensors;
  for (Index sample = 0; sample < fingerprint_v1_samples; ++sample) {
    source.read(start_of_part(sample, fingerprint_v1_samples, source.size), tensors);
    for (const SampleTensor& tensor : tensors) {
      const std::size_t first = sums.size();
      sums.resize(first + to_size((std::min)(std::ssize(tensor.values), fingerprint_columns)));
      for (Index i = 0; i < std::ssize(tensor.values); ++i) {
        const double value = tensor.values[to_size(i)];
        if (std::isfinite(value))
          sums[first + to_size(i % fingerprint_columns)] += weight_of(i) * value;
      }
    }
  }
  return sums;
}

// Throws if the record has such a fingerprint, and it is of other data.
LAMINA_LAZY void compare_fingerprint_v1(const Record& record, const SampleSource& source) {
  std::vector<double> saved;
  RecordReader{record}("samples/fingerprint", saved);
  if (saved.empty()) return;
  const std::vector<double> ours = fingerprint_v1(source);
  if (saved.size() != ours.size() || ours != fingerprint_v1(source)) return;
  const std::size_t each = ours.size() / to_size(fingerprint_v1_samples);
  // The least of these is for a sum that only rounding keeps from zero in every sample.
  std::vector<double> tolerances(each, 1e-6);
  for (std::size_t i = 0; i < ours.size(); ++i) {
    tolerances[i % each] = (std::max)(tolerances[i % each], 1e-3 * std::abs(saved[i]));
  }
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (std::abs(saved[i] - ours[i]) <= tolerances[i % each]) continue;
    fail("it is of a run on other data: training sample ",
         start_of_part(static_cast<Index>(i / each), fingerprint_v1_samples, source.size),
         " has changed. Use another directory to start afresh, or set check_data = false");
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
