// Checks the data against a checkpoint of format version 1, so that such a checkpoint can still be
// resumed. Its fingerprint covers only 16 samples of the training set. fingerprint.hpp has the
// current kind, and explains why both use weighted sums.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "lamina/train/checkpoint/fingerprint.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr Index fingerprint_v1_samples = 16;

// Reads 16 evenly spaced samples, and returns up to 32 weighted sums for each input and target of
// each.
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

// Throws if the record has a fingerprint of version 1 that does not match the data.
LAMINA_LAZY void compare_fingerprint_v1(const Record& record, const SampleSource& source) {
  std::vector<double> saved;
  RecordReader{record}("samples/fingerprint", saved);
  if (saved.empty()) return;
  const std::vector<double> current = fingerprint_v1(source);
  // The sums cannot be compared if their number has changed, or if the data is random and so
  // differs between two reads.
  if (saved.size() != current.size() || current != fingerprint_v1(source)) return;
  const std::size_t sums_per_sample = current.size() / to_size(fingerprint_v1_samples);
  // A sum may be off by 1e-3 of its largest size in any sample. The minimum of 1e-6 is for a sum
  // that would be zero in every sample but for rounding errors.
  std::vector<double> tolerances(sums_per_sample, 1e-6);
  for (std::size_t i = 0; i < current.size(); ++i) {
    tolerances[i % sums_per_sample] =
        (std::max)(tolerances[i % sums_per_sample], 1e-3 * std::abs(saved[i]));
  }
  for (std::size_t i = 0; i < current.size(); ++i) {
    if (std::abs(saved[i] - current[i]) <= tolerances[i % sums_per_sample]) continue;
    fail(
        "it is of a run on other data: training sample ",
        start_of_part(static_cast<Index>(i / sums_per_sample), fingerprint_v1_samples, source.size),
        " has changed. Use another directory to start afresh, or set check_data = false");
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
