// Computes the fingerprint of a data set. A checkpoint stores it, so that a run can refuse to
// resume on other data. The keys, constants and weights here are part of the file format.
//
// A fingerprint is a table of weighted sums, which are compared with a tolerance. A hash would not
// do, because a data set may compute its samples, and processors round differently. Each value is
// multiplied by two pseudo-random weights, one for its sample and one for its position in the
// sample, so moving a value changes a sum too. The weights have both signs, so that rounding errors
// tend to cancel.
//
// A `Record` is a checkpoint in memory, made of tensors and of "notes", which are strings stored
// under keys. `keep(key, value)` writes a value to a record or reads it back, depending on whether
// `keep` is a `RecordWriter` or a `RecordReader`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lamina/io/checkpoint/record.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/train/checkpoint/sample_source.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The data set is cut into this many blocks of consecutive samples. Each block has its own sums, so
// an error message can say roughly where the data has changed.
inline constexpr Index fingerprint_blocks = 16;
// Element i of a sample is added to column i modulo this number. Each feature of a narrow table
// thus has its own sum and its own tolerance.
inline constexpr Index fingerprint_columns = 32;

// Returns 64 pseudo-random bits that depend only on `number`.
constexpr std::uint64_t hash_of(Index number) {
  constexpr std::uint64_t golden = 0x9E3779B97F4A7C15;
  const std::uint64_t bits = static_cast<std::uint64_t>(number + 1) * golden;
  return (bits ^ (bits >> 32U)) * golden;
}

// Returns a pseudo-random weight from 1 to 2. Regular weights could line up with a pattern in an
// image, and miss a change.
constexpr double weight_of(Index number) {
  return static_cast<double>(hash_of(number) >> 40U) / 0x1p24 + 1;
}

// Returns `weight_of(number)` with a pseudo-random sign.
constexpr double signed_weight_of(Index number) {
  return (hash_of(number) >> 39U) % 2 == 0 ? weight_of(number) : -weight_of(number);
}

// Returns the index at which part number `part` starts, when `size` samples are cut into `parts`
// nearly equal parts. This is size * part / parts, computed without overflow.
constexpr Index start_of_part(Index part, Index parts, Index size) {
  return size / parts * part + size % parts * part / parts;
}

// The weighted sums for one input or target of the samples, with one sum for each block and column.
class WeightedSums {
 public:
  WeightedSums(std::string name, std::string description, Index elements, bool is_integer)
      : name_(std::move(name)),
        description_(std::move(description)),
        is_integer_(is_integer),
        first_size_(elements),
        columns_(to_size((std::min)(elements, fingerprint_columns))) {
    sums_.resize(to_size(fingerprint_blocks) * columns_);
    squares_.resize(sums_.size());
  }

  // Returns the name under which a checkpoint stores the sums.
  const std::string& name() const { return name_; }
  // Returns what an error message calls the values, such as "inputs" or "labels".
  const std::string& description() const { return description_; }
  const std::vector<double>& sums() const { return sums_; }

  // Adds one sample's values to the sums of its block. An infinity or a NaN counts as 0.
  void add(Index block, Index sample, std::span<const double> values) {
    // The elements' weights come from negative numbers, so that they are unrelated to the samples'
    // weights.
    while (weights_.size() < values.size())
      weights_.push_back(signed_weight_of(-2 - std::ssize(weights_)));
    const double weight = signed_weight_of(sample);
    double* sums = sums_.data() + to_size(block) * columns_;
    double* squares = squares_.data() + to_size(block) * columns_;
    for (std::size_t first = 0; first < values.size(); first += columns_) {
      const std::size_t count = (std::min)(columns_, values.size() - first);
      for (std::size_t i = 0; i < count; ++i) {
        const double value = std::isfinite(values[first + i]) ? values[first + i] : 0;
        sums[i] += weight * weights_[first + i] * value;
        squares[i] += value * value;
      }
    }
    // If samples vary in size, this notices one that has only gained or lost zeros at its end.
    sums[0] += weight * static_cast<double>(std::ssize(values) - first_size_);
    value_count_ += static_cast<double>(values.size());
  }

  // Returns whether any sum of a block differs from that in `saved`, which has the sums of all
  // blocks, by more than the tolerance.
  //
  // The tolerance lets each floating-point value be off by about 1e-5 of its column's typical size.
  // In a column of zeros, or of nothing but rounding errors, a value may be off by 1e-7, or by 1e-7
  // of the whole tensor's typical size if that is below 1. For integers, the tolerance covers only
  // the rounding of the sums themselves.
  LAMINA_LAZY bool differs_in(Index block, const double* saved) const {
    double all_squares = 0;
    for (const double square : squares_) all_squares += square;
    const double min_square =
        1e-4 * (std::min)(all_squares, value_count_) / static_cast<double>(sums_.size());
    for (std::size_t column = 0; column < columns_; ++column) {
      const std::size_t i = to_size(block) * columns_ + column;
      const double norm = std::sqrt((std::max)({squares_[i], median_square(column), min_square}));
      if (std::abs(saved[i] - sums_[i]) > (is_integer_ ? 1e-11 : 2e-4) * norm) return true;
    }
    return false;
  }

 private:
  // Returns the median of a column's sums of squares, over the blocks in which it is not zero. With
  // the mean, one huge value would widen the tolerance enough to hide a change in another block.
  LAMINA_LAZY double median_square(std::size_t column) const {
    std::vector<double> squares;
    for (std::size_t i = column; i < squares_.size(); i += columns_) {
      if (squares_[i] > 0) squares.push_back(squares_[i]);
    }
    std::sort(squares.begin(), squares.end());
    return squares.empty() ? 0 : squares[(squares.size() - 1) / 2];
  }

  std::string name_;
  std::string description_;
  bool is_integer_;
  // This is the number of elements in the first sample that was read.
  Index first_size_;
  std::size_t columns_;
  // This has a weight for each element of the largest sample so far.
  std::vector<double> weights_;
  // `sums_` and `squares_` are indexed by block and then by column. `squares_` has the unweighted
  // sums of squares, which set the tolerance and are not saved.
  std::vector<double> sums_;
  std::vector<double> squares_;
  double value_count_ = 0;
};

// The fingerprint of the training set or the validation set of a run.
class Fingerprint {
 public:
  // `set` is "training" or "validation".
  LAMINA_LAZY Fingerprint(SampleSource source, std::string_view set)
      : source_(std::move(source)), set_(set), prefix_(text("samples/", set, '/')) {}

  // Adds a fingerprint to the record `next`. `saved` is the checkpoint from which the run resumes,
  // or an empty record. If that has a fingerprint, this throws unless the data matches it, and then
  // copies the saved one instead of storing a new one, so that small changes cannot add up over
  // many resumes.
  LAMINA_LAZY void check_and_store(const Record& saved, Record& next) const {
    if (!saved.notes.contains(prefix_ + "size")) {
      add_to(next);
      return;
    }
    compare_with(saved);
    for (const auto& note : saved.notes) {
      if (note.first.starts_with(prefix_)) next.notes.insert(note);
    }
    for (const NamedTensor& tensor : saved.tensors) {
      if (tensor.name.starts_with(text(record_prefix, prefix_))) next.tensors.push_back(tensor);
    }
  }

 private:
  // Computes the fingerprint and adds it to the record. If reading a sample throws, nothing is
  // added, and the error is left for the step that needs that sample to report.
  LAMINA_LAZY void add_to(Record& record) const {
    Index count = 0;
    std::vector<WeightedSums> tensor_sums;
    try {
      count = samples_to_read();
      tensor_sums = sum_all(count);
    } catch (...) {
      return;
    }
    const RecordWriter keep{record, prefix_};
    keep("size", source_.size);
    keep("read", count);
    for (const WeightedSums& entry : tensor_sums) {
      const std::size_t bytes = entry.sums().size() * sizeof(double);
      record.tensors.push_back({.name = text(record_prefix, prefix_, entry.name()),
                                .type = DType::f64,
                                .shape = {std::ssize(entry.sums())},
                                .values = Storage<Cpu>{bytes}});
      std::memcpy(record.tensors.back().values.data(), entry.sums().data(), bytes);
    }
  }

  // Throws if the data differs from the record's fingerprint, with a message that says where.
  LAMINA_LAZY void compare_with(const Record& record) const {
    const RecordReader keep{record, prefix_};
    Index size = 0;
    Index count = 0;
    keep("size", size);
    keep("read", count);
    if (size != source_.size) refuse(text("set had ", size, " samples, and has ", source_.size));
    if (count < 1 || count > size) fail("its fingerprint is not one that Lamina writes");
    const std::vector<NamedTensor> saved = keep.tensors_under(text(record_prefix, prefix_));
    const std::vector<WeightedSums> current = sum_all(count);
    std::vector<WeightedSums> second_read;
    std::string changes;
    for (std::size_t i = 0; i < current.size(); ++i) {
      const std::string where = describe_difference(current[i], saved);
      if (where.empty()) continue;
      // A tensor that also differs between two reads is random, so its difference means nothing.
      if (second_read.empty()) second_read = sum_all(count);
      if (second_read[i].sums() != current[i].sums()) continue;
      changes += text(changes.empty() ? "" : ", and its ", current[i].description(),
                      " have changed ", where);
    }
    if (!changes.empty()) refuse("set's " + changes);
  }

  // Returns how many samples to read, so that the fingerprint costs little compared with training.
  // The budget is 2^30 elements for data in memory and 2^24 for other data, but at least 256
  // samples are read if there are that many. Two kinds of data get only that minimum: an image
  // folder, which is slow to decode, and data that draws a new sample on each read, which more
  // reads would use up.
  LAMINA_LAZY Index samples_to_read() const {
    const Index probe_count = (std::min)(source_.size, fingerprint_blocks);
    const std::vector<WeightedSums> first = sum_samples(probe_count);
    const std::vector<WeightedSums> second = sum_samples(probe_count);
    bool is_random = false;
    for (std::size_t i = 0; i < first.size(); ++i) {
      is_random = is_random || first[i].sums() != second[i].sums();
    }
    std::vector<SampleTensor> tensors;
    source_.read(0, tensors);
    Index elements = 0;
    for (const SampleTensor& tensor : tensors) elements += std::ssize(tensor.values);
    const Index budget =
        source_.file || is_random ? 0 : Index{1} << (source_.is_in_memory ? 30 : 24);
    return (std::min)(source_.size, (std::max)(Index{256}, budget / elements));
  }

  // Cuts the data set into `count` nearly equal parts, and calls visit(block, index) for one
  // pseudo-random sample of each. Evenly spaced samples could all miss a periodic change, such as
  // one to every tenth sample.
  void for_each_sample(Index count, const auto& visit) const {
    Index block = 0;
    for (Index part = 0; part < count; ++part) {
      const Index start = start_of_part(part, count, source_.size);
      const Index length = start_of_part(part + 1, count, source_.size) - start;
      const Index index = start + static_cast<Index>(hash_of(part) >> 32U) % length;
      while (index >= start_of_block(block + 1)) ++block;
      visit(block, index);
    }
  }

  Index start_of_block(Index block) const {
    return start_of_part(block, fingerprint_blocks, source_.size);
  }

  // Reads `count` samples, and returns the sums for each of their inputs and targets.
  LAMINA_LAZY std::vector<WeightedSums> sum_samples(Index count) const {
    std::vector<WeightedSums> tensor_sums;
    std::vector<SampleTensor> tensors;
    for_each_sample(count, [&](Index block, Index index) {
      source_.read(index, tensors);
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        const SampleTensor& tensor = tensors[i];
        if (i == tensor_sums.size()) {
          const char* targets = tensor.is_integer ? "labels" : "targets";
          tensor_sums.emplace_back(text("tensor ", i), tensor.is_target ? targets : "inputs",
                                   std::ssize(tensor.values), tensor.is_integer);
        }
        tensor_sums[i].add(block, index, tensor.values);
      }
    });
    return tensor_sums;
  }

  // Returns the sums of `count` samples. For an image folder, it adds sums of the class name and
  // the file size of every sample, which are cheap because no image is decoded.
  LAMINA_LAZY std::vector<WeightedSums> sum_all(Index count) const {
    std::vector<WeightedSums> tensor_sums = sum_samples(count);
    if (!source_.file) return tensor_sums;
    WeightedSums& files =
        tensor_sums.emplace_back("files", "image files or their classes", 2, true);
    for_each_sample(source_.size, [&](Index block, Index index) {
      const SampleFile file = source_.file(index);
      const std::uint32_t name = crc32c(file.class_name.data(), file.class_name.size());
      std::error_code error;
      const std::uintmax_t bytes = std::filesystem::file_size(file.path, error);
      files.add(block, index,
                std::array{static_cast<double>(name), error ? 0 : static_cast<double>(bytes)});
    });
    return tensor_sums;
  }

  // Returns words that say where the sums differ from the saved ones, such as "among samples 0 to
  // 99". Returns an empty string if they agree, or if `tensors` has no sums of that name.
  LAMINA_LAZY std::string describe_difference(const WeightedSums& current,
                                              const std::vector<NamedTensor>& tensors) const {
    const auto saved = std::find_if(tensors.begin(), tensors.end(), [&](const NamedTensor& entry) {
      return entry.name == current.name();
    });
    if (saved == tensors.end()) return {};
    if (saved->values.bytes() != current.sums().size() * sizeof(double)) return "in shape";
    Index first = -1;
    Index last = -1;
    for (Index block = 0; block < fingerprint_blocks; ++block) {
      if (!current.differs_in(block, saved->values.template as<double>())) continue;
      if (first < 0) first = start_of_block(block);
      last = start_of_block(block + 1) - 1;
    }
    if (first < 0) return {};
    return first == last ? text("in sample ", first) : text("among samples ", first, " to ", last);
  }

  LAMINA_LAZY [[noreturn]] void refuse(std::string_view change) const {
    fail(
        "it is of a run on other data: the ", set_, ' ', change,
        ". Use another directory to start afresh. `load` can first take the weights from this file",
        set_ == "training" ? ". To go on with this data, set check_data = false" : "");
  }

  SampleSource source_;
  std::string set_;
  std::string prefix_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
