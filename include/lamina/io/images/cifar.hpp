// Reads the binary version of CIFAR-10 and CIFAR-100. A file has no header, and is a sequence of
// records. A record is one label byte (in CIFAR-100, a coarse and a fine one), followed by the red,
// green and blue planes of a 32 by 32 image.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/tensor.hpp"
#include "lamina/data/byte_dataset.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA {

/// Holds the options of `load_cifar100`.
struct Cifar100Options {
  /// If true, the labels are the 20 superclasses instead of the 100 classes.
  bool coarse = false;
};

namespace detail {

using CifarImage = Shape<3, 32, 32>;

// Describes the files of CIFAR-10 or of CIFAR-100.
struct CifarLayout {
  // The published archive unpacks to a folder of this name.
  std::string_view subfolder;
  std::vector<std::string> train;
  std::string test;
  // These are the numbers of records in each published training file and in the test file.
  std::uint64_t train_records = 0;
  std::uint64_t test_records = 10'000;
  // This text file has the name of one class on each line.
  std::string names_file;
  // This has the number of classes for each label byte of a record.
  std::vector<int> class_counts;
  // This is the index of the label byte to use.
  std::size_t label = 0;

  std::uint64_t record_bytes() const { return class_counts.size() + to_size(CifarImage::size); }
};

// Returns the folder that has the files, which is `folder` or the archive's subfolder in it.
LAMINA_LAZY std::filesystem::path find_cifar(const std::filesystem::path& folder,
                                             const CifarLayout& layout) {
  check_folder(folder, "CIFAR's binary files");
  std::error_code ignored;
  for (const std::filesystem::path& candidate : {folder, folder / layout.subfolder}) {
    if (std::filesystem::exists(candidate / layout.train.front(), ignored)) return candidate;
  }
  fail(path_text(folder), ": it has no ", layout.train.front(), ", nor has ", layout.subfolder,
       " in it. Unpack the archive of CIFAR's binary version; the Python version is not read");
}

// Returns the names of the classes, or an empty list if their file is missing.
LAMINA_LAZY std::vector<std::string> cifar_names(const std::filesystem::path& folder,
                                                 const CifarLayout& layout) {
  const std::filesystem::path path = folder / layout.names_file;
  std::vector<std::string> names;
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return names;
  const std::string contents = read_text_file(path);
  for (std::string_view rest = contents; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    if (!trimmed(line).empty()) names.emplace_back(trimmed(line));
    rest.remove_prefix((std::min)(line.size() + 1, rest.size()));
  }
  if (std::ssize(names) != layout.class_counts[layout.label]) {
    fail(path_text(path), ": it has ", names.size(), " names, not ",
         layout.class_counts[layout.label]);
  }
  return names;
}

// Opens the files of the training set or of the test set, and checks that each holds a whole number
// of records.
LAMINA_LAZY class CifarSplit {
 public:
  CifarSplit(const std::filesystem::path& folder, const std::vector<std::string>& names,
             const CifarLayout& layout)
      : layout_(layout) {
    const std::uint64_t record = layout.record_bytes();
    for (const std::string& name : names) {
      const InputFile& file = files_.emplace_back(folder / name);
      if (file.size() == 0 || file.size() % record != 0) {
        file.refuse(text("it is truncated or in another format: it has ", file.size(),
                         " bytes, and a record has ", record));
      }
      count_ += static_cast<Index>(file.size() / record);
    }
  }

  bool has_file_of(std::uint64_t records) const {
    return std::any_of(files_.begin(), files_.end(),
                       [&](const InputFile& file) { return records_in(file) == records; });
  }

  std::uint64_t most_records() const {
    std::uint64_t records = 0;
    for (const InputFile& file : files_) records = (std::max)(records, records_in(file));
    return records;
  }

  // Throws unless every file has this many records.
  void check_records(std::uint64_t records) const {
    for (const InputFile& file : files_) {
      if (records_in(file) == records) continue;
      file.refuse(text(records_in(file) < records ? "it is truncated" : "it is too long",
                       ": it has ", records_in(file), " records, not ", records));
    }
  }

  ByteDataset<CifarImage> read(const std::vector<std::string>& names) {
    Batch<CifarImage, Cpu, std::uint8_t> images(count_);
    Labels labels(count_);
    Index row = 0;
    for (InputFile& file : files_) {
      for (std::uint64_t record = 0; record < records_in(file); ++record) {
        labels(row) = read_label(file, record);
        file.read(images[row++].data(), to_size(CifarImage::size));
      }
    }
    return ByteDataset<CifarImage>{std::move(images), std::move(labels), names};
  }

 private:
  std::uint64_t records_in(const InputFile& file) const {
    return file.size() / layout_.record_bytes();
  }

  int read_label(InputFile& file, std::uint64_t record) const {
    std::array<std::uint8_t, 2> found{};
    file.read(found.data(), layout_.class_counts.size());
    for (std::size_t i = 0; i < layout_.class_counts.size(); ++i) {
      if (found[i] < layout_.class_counts[i]) continue;
      file.refuse(text("record ", record, " has label ", int{found[i]}, ", but there are ",
                       layout_.class_counts[i], " classes"));
    }
    return found[layout_.label];
  }

  const CifarLayout& layout_;
  std::vector<InputFile> files_;
  Index count_ = 0;
};

LAMINA_LAZY TrainAndTest<ByteDataset<CifarImage>> read_cifar(const std::filesystem::path& folder,
                                                             const CifarLayout& layout) {
  const std::filesystem::path found = find_cifar(folder, layout);
  CifarSplit<> train{found, layout.train, layout};
  CifarSplit<> test{found, {layout.test}, layout};
  const std::vector<std::string> names = cifar_names(found, layout);
  TrainAndTest<ByteDataset<CifarImage>> sets{.train = train.read(names), .test = test.read(names)};

  // The format stores no count, so only the other files can show that one was cut off between two
  // records. If any file has its published size, all must. A user's own data in this format may
  // have any size, but its training files must be equally long.
  if (train.has_file_of(layout.train_records) || test.has_file_of(layout.test_records)) {
    train.check_records(layout.train_records);
    test.check_records(layout.test_records);
  } else {
    train.check_records(train.most_records());
  }
  return sets;
}

LAMINA_LAZY TrainAndTest<ByteDataset<CifarImage>> read_cifar10(
    const std::filesystem::path& folder) {
  std::vector<std::string> train;
  for (int i = 1; i <= 5; ++i) train.push_back(text("data_batch_", i, ".bin"));
  return read_cifar(folder, {.subfolder = "cifar-10-batches-bin",
                             .train = train,
                             .test = "test_batch.bin",
                             .train_records = 10'000,
                             .names_file = "batches.meta.txt",
                             .class_counts = {10}});
}

LAMINA_LAZY TrainAndTest<ByteDataset<CifarImage>> read_cifar100(const std::filesystem::path& folder,
                                                                const Cifar100Options& options) {
  return read_cifar(
      folder, {.subfolder = "cifar-100-binary",
               .train = {"train.bin"},
               .test = "test.bin",
               .train_records = 50'000,
               .names_file = options.coarse ? "coarse_label_names.txt" : "fine_label_names.txt",
               .class_counts = {20, 100},
               .label = options.coarse ? 0U : 1U});
}

}  // namespace detail

/// Returns the data sets `train` and `test` of CIFAR-10, from the folder with its binary files.
/// Images have `Shape<3, 32, 32>`. They are held as bytes, and batches have pixels in [0, 1].
/// `classes()` gives the names of the classes, if their file is there. Throws if a file is missing,
/// damaged or truncated.
inline TrainAndTest<ByteDataset<Shape<3, 32, 32>>> load_cifar10(
    const std::filesystem::path& folder) {
  return detail::read_cifar10(folder);
}

/// Returns the data sets `train` and `test` of CIFAR-100, from the folder with its binary files. It
/// reads and throws as `load_cifar10` does.
inline TrainAndTest<ByteDataset<Shape<3, 32, 32>>> load_cifar100(
    const std::filesystem::path& folder, const Cifar100Options& options = {}) {
  return detail::read_cifar100(folder, options);
}

}  // namespace lamina::inline LAMINA_ISA
