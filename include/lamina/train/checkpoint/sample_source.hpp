// Presents a data set to the fingerprint code one sample at a time, with every element as a double.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "lamina/train/data_source.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// One of a sample's inputs or targets.
struct SampleTensor {
  bool is_target = false;
  bool is_integer = false;
  std::vector<double> values{};
};

// A data set with its type erased, as fingerprint.hpp reads it.
struct SampleSource {
  Index size = 0;
  // This is true if reading a sample is cheap.
  bool is_in_memory = false;
  // Reads a sample as an evaluation does, with a seed and an epoch of 0. It reuses the memory of
  // the tensors that it is given.
  std::function<void(Index, std::vector<SampleTensor>&)> read{};
  // This is empty unless the samples come from an image folder.
  std::function<SampleFile(Index)> file{};
};

// Converts one row to doubles. A `Fixed` becomes the real number that it stands for.
LAMINA_LAZY void convert_sample(const RawTensor& from, bool is_target, SampleTensor& to) {
  to.is_target = is_target;
  const bool fixed = from.fraction_bits >= 0;
  const double unit = fixed ? std::ldexp(1.0, -from.fraction_bits) : 1.0;
  to.is_integer = !fixed && from.type != DType::f32 && from.type != DType::f64;
  const auto assign = [&](const auto* elements) {
    to.values.resize(to_size(from.row_size));
    for (std::size_t i = 0; i < to.values.size(); ++i) {
      to.values[i] = unit * static_cast<double>(elements[i]);
    }
  };
  if (from.type == DType::f32) assign(from.as<float>());
  if (from.type == DType::f64) assign(from.as<double>());
  if (from.type == DType::i64) assign(from.as<std::int64_t>());
  if (from.type == DType::i32) assign(from.as<std::int32_t>());
  if (from.type == DType::i16) assign(from.as<std::int16_t>());
  if (from.type == DType::u8 && fixed) assign(from.as<std::int8_t>());
  if (from.type == DType::u8 && !fixed) assign(from.as<std::uint8_t>());
}

// Returns a source that reads `data`, which must outlive it. Columns and classes come in the order
// of `names`, which are the model's. If the data's names do not match those, each read throws.
LAMINA_LAZY SampleSource source_of(DataSource& data, const DataNames& names = {}) {
  SampleSource source{.size = data.size(), .is_in_memory = !data.prefetch};
  source.read = [&data, names, is_matched = false, buffer = std::make_shared<BatchBuffer<Cpu>>()](
                    Index index, std::vector<SampleTensor>& tensors) mutable {
    if (!is_matched) data.match(names);
    is_matched = true;
    const RawBatch batch = data.read(std::span{&index, 1}, ReadContext{}, *buffer);
    const RawTensors targets =
        batch.targets.first(data.keeps_targets ? data.layout.targets.size() : 0);
    tensors.resize(batch.inputs.size() + targets.size());
    std::size_t count = 0;
    for (const RawTensor& input : batch.inputs) convert_sample(input, false, tensors[count++]);
    for (const RawTensor& target : targets) convert_sample(target, true, tensors[count++]);
  };
  if (SampleFile first; source.size > 0 && data.find_file(0, first)) {
    source.file = [&data](Index index) {
      SampleFile file;
      data.find_file(index, file);
      return file;
    };
  }
  return source;
}

}  // namespace lamina::inline LAMINA_ISA::detail
