// What tells one data set from another. Its names and numbers are part of the file format.
//
// It is sums, which are compared with a tolerance. A hash would differ between processors, since a
// data set may compute its samples. Each sample and each element has a weight of its own, so moving
// a value changes a sum. The weights have either sign, so rounding errors do not pile up.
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

// The samples are summed in this many blocks, each of consecutive ones.
inline constexpr Index fingerprint_blocks = 16;
// An element goes to the sum of its place modulo this, so that each column of a narrow table has a
// sum and a tolerance of its own.
inline constexpr Index fingerprint_columns = 32;

constexpr std::uint64_t scrambled(Index number) {
  constexpr std::uint64_t golden = 0x9E3779B97F4A7C15;
  const std::uint64_t bits = static_cast<std::uint64_t>(number + 1) * golden;
  return (bits ^ (bits >> 32U)) * golden;
}

// From 1 to 2, with no pattern that an image could follow.
constexpr double weight_of(Index number) {
  return static_cast<double>(scrambled(number) >> 40U) / 0x1p24 + 1;
}

constexpr double signed_weight_of(Index number) {
  return (scrambled(number) >> 39U) % 2 == 0 ? weight_of(number) : -weight_of(number);
}

// Where one of `parts` nearly equal parts of `size` samples starts.
constexpr Index start_of_part(Index part, Index parts, Index size) {
  return size / parts * part + size % parts * part / parts;
}

// The sums of one of the samples' tensors: one for each block and column.
class WeightedSums {
 public:
  LAMINA_LAZY WeightedSums(std::string name, std::string noun, Index elements, bool is_integer)
      : name_(std::move(name)),
        noun_(std::move(noun)),
        is_integer_(is_integer),
        columns_(to_size((std::min)(elements, fingerprint_columns))) {
    sums_.resize(to_size(fingerprint_blocks) * columns_);
    squares_.resize(sums_.size());
    for (Index i = 0; i < elements; ++i) weights_.push_back(signed_weight_of(-2 - i));
  }

  const std::string& name() const { return name_; }  // in the checkpoint
  const std::string& noun() const { return noun_; }  // in a message
  const std::vector<double>& sums() const { return sums_; }

  LAMINA_LAZY void add(Index block, Index sample, std::span<const double> values) {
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
    terms_ += static_cast<double>(values.size());
  }

  // Reals may each be off by 1e-5 of their column's usual size. A column of zeros, or of nothing
  // but rounding errors, may be off by 1e-7, or by that share of the whole tensor's size if it is
  // small.
  LAMINA_LAZY bool differs_in(Index block, const double* saved) const {
    double all_squares = 0;
    for (const double square : squares_) all_squares += square;
    const double least = 1e-4 * (std::min)(all_squares, terms_) / static_cast<double>(sums_.size());
    for (std::size_t column = 0; column < columns_; ++column) {
      const std::size_t i = to_size(block) * columns_ + column;
      const double norm = std::sqrt((std::max)({squares_[i], median_square(column), least}));
      if (std::abs(saved[i] - sums_[i]) > (is_integer_ ? 1e-11 : 2e-4) * norm) return true;
    }
    return false;
  }

 private:
  // Unlike the mean, it does not let one huge value hide a change in another block.
  LAMINA_LAZY double median_square(std::size_t column) const {
    std::vector<double> squares;
    for (std::size_t i = column; i < squares_.size(); i += columns_) {
      if (squares_[i] > 0) squares.push_back(squares_[i]);
    }
    std::sort(squares.begin(), squares.end());
    return squares.empty() ? 0 : squares[(squares.size() - 1) / 2];
  }

  std::string name_;
  std::string noun_;
  bool is_integer_;
  std::size_t columns_;
  std::vector<double> weights_;
  std::vector<double> sums_;
  std::vector<double> squares_;
  double terms_ = 0;
};

// The fingerprint of the training set or the validation set of a run.
class Fingerprint {
 public:
  // `set` is "training" or "validation".
  LAMINA_LAZY Fingerprint(SampleSource source, std::string_view set)
      : source_(std::move(source)), set_(set), prefix_(text("samples/", set, '/')) {}

  // Adds it to `next`. If the checkpoint `saved` has one, it throws unless the data is the same,
  // and passes that one on, so that small changes cannot add up over many resumes.
  LAMINA_LAZY void carry(const Record& saved, Record& next) const {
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
  // It adds nothing if a read throws, which the step that needs that sample will report.
  LAMINA_LAZY void add_to(Record& record) const {
    Index count = 0;
    std::vector<WeightedSums> all;
    try {
      count = affordable_samples();
      all = read(count);
    } catch (...) {
      return;
    }
    const RecordWriter keep{record, prefix_};
    keep("size", source_.size);
    keep("read", count);
    for (const WeightedSums& one : all) {
      const std::size_t bytes = one.sums().size() * sizeof(double);
      record.tensors.push_back({.name = text(record_prefix, prefix_, one.name()),
                                .type = DType::f64,
                                .shape = {std::ssize(one.sums())},
                                .values = Storage<Cpu>{bytes}});
      std::memcpy(record.tensors.back().values.data(), one.sums().data(), bytes);
    }
  }

  // Throws if the data differs from what the record has, and says how. A tensor that differs
  // between two reads is random, and is not compared.
  LAMINA_LAZY void compare_with(const Record& record) const {
    const RecordReader keep{record, prefix_};
    Index size = 0;
    Index count = 0;
    keep("size", size);
    keep("read", count);
    if (size != source_.size) refuse(text("set had ", size, " samples, and has ", source_.size));
    if (count < 1 || count > size) fail("its fingerprint is not one that Lamina writes");
    const std::vector<NamedTensor> saved = keep.tensors_under(text(record_prefix, prefix_));
    const std::vector<WeightedSums> ours = read(count);
    std::vector<WeightedSums> again;
    std::string changes;
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const std::string where = where_differs(ours[i], saved);
      if (where.empty()) continue;
      if (again.empty()) again = read(count);
      if (again[i].sums() != ours[i].sums()) continue;
      changes += text(changes.empty() ? "" : ", and its ", ours[i].noun(), " have changed ", where);
    }
    if (!changes.empty()) refuse("set's " + changes);
  }

  // So that a start costs little beside the training, slow reads are few. So are those of data that
  // is drawn as it is read, which they would use up.
  LAMINA_LAZY Index affordable_samples() const {
    const Index few = (std::min)(source_.size, fingerprint_blocks);
    const std::vector<WeightedSums> first = read_samples(few);
    const std::vector<WeightedSums> second = read_samples(few);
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

  // Calls visit(block, index) for one sample from each of `count` equal parts. They are not evenly
  // spaced, since a change to every tenth sample could then fall between them.
  void for_each_sample(Index count, const auto& visit) const {
    Index block = 0;
    for (Index part = 0; part < count; ++part) {
      const Index start = start_of_part(part, count, source_.size);
      const Index length = start_of_part(part + 1, count, source_.size) - start;
      const Index index = start + static_cast<Index>(scrambled(part) >> 32U) % length;
      while (index >= start_of_block(block + 1)) ++block;
      visit(block, index);
    }
  }

  Index start_of_block(Index block) const {
    return start_of_part(block, fingerprint_blocks, source_.size);
  }

  LAMINA_LAZY std::vector<WeightedSums> read_samples(Index count) const {
    std::vector<WeightedSums> all;
    std::vector<SampleTensor> tensors;
    for_each_sample(count, [&](Index block, Index index) {
      source_.read(index, tensors);
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        const SampleTensor& tensor = tensors[i];
        if (i == all.size()) {
          const char* targets = tensor.is_integer ? "labels" : "targets";
          all.emplace_back(text("tensor ", i), tensor.is_target ? targets : "inputs",
                           std::ssize(tensor.values), tensor.is_integer);
        }
        all[i].add(block, index, tensor.values);
      }
    });
    return all;
  }

  // An image folder's classes and the sizes of its files are all read, since that decodes nothing.
  LAMINA_LAZY std::vector<WeightedSums> read(Index count) const {
    std::vector<WeightedSums> all = read_samples(count);
    if (!source_.file) return all;
    WeightedSums& files = all.emplace_back("files", "image files or their classes", 2, true);
    for_each_sample(source_.size, [&](Index block, Index index) {
      const SampleFile file = source_.file(index);
      const std::uint32_t name = crc32c(file.class_name.data(), file.class_name.size());
      std::error_code error;
      const std::uintmax_t bytes = std::filesystem::file_size(file.path, error);
      files.add(block, index,
                std::array{static_cast<double>(name), error ? 0 : static_cast<double>(bytes)});
    });
    return all;
  }

  // It is empty if they agree, or if the record has no such tensor.
  LAMINA_LAZY std::string where_differs(const WeightedSums& ours,
                                        const std::vector<NamedTensor>& tensors) const {
    const auto saved = std::find_if(tensors.begin(), tensors.end(), [&](const NamedTensor& one) {
      return one.name == ours.name();
    });
    if (saved == tensors.end()) return {};
    if (saved->values.bytes() != ours.sums().size() * sizeof(double)) return "in shape";
    Index first = -1;
    Index last = -1;
    for (Index block = 0; block < fingerprint_blocks; ++block) {
      if (!ours.differs_in(block, saved->values.template as<double>())) continue;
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
