// Saves and restores a run's `History`, which has one row of metrics for each epoch. The
// `Checkpointer` uses this code, and only its rank 0 touches the file. Every key here is part of
// the file format.
//
// If each checkpoint held the whole history, the time spent on saving would grow with the square of
// the number of epochs. Once the rows take more space than the rest of a checkpoint, they are
// therefore appended to history.bin, a file of raw doubles that all checkpoints in the folder
// share. A checkpoint then holds only the later rows, with the number and the checksum of the rows
// that it expects in the file.
//
// A `Record` is a checkpoint in memory, made of tensors and of "notes", which are strings stored
// under keys. `keep(key, value)` writes a value to a record or reads it back, depending on whether
// `keep` is a `RecordWriter` or a `RecordReader`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/io/checkpoint/record.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/log_file.hpp"
#include "lamina/io/file/numbered_path.hpp"
#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Splits a history between the checkpoints and history.bin, and joins the two parts again.
class SavedHistory {
 public:
  explicit SavedHistory(const std::filesystem::path& folder) : file_(folder / "history.bin") {}

  // Adds to the record the epochs that are not in the file, or all epochs if `self_contained` is
  // set. It may first append rows to the file. Any rows that the record relies on have been synced
  // to disk when this returns.
  LAMINA_LAZY void save(const History& history, bool self_contained, Record& record) {
    const Index epochs = std::ssize(history.train);
    if (epochs == 0) return;
    std::size_t other_bytes = 0;
    for (const NamedTensor& tensor : record.tensors) other_bytes += tensor.values.bytes();
    const Index epochs_not_in_file = epochs - epochs_in_file_;
    const std::size_t row_bytes = rows_of(history, 0, 1).values.bytes();
    // The last epoch always stays in the checkpoint, since a resumed run needs its metrics even if
    // the file is lost.
    if (epochs_not_in_file > append_threshold &&
        to_size(epochs_not_in_file) * row_bytes > other_bytes) {
      append(history, epochs - 1, row_bytes);
    }
    record.tensors.push_back(rows_of(history, self_contained ? 0 : epochs_in_file_, epochs));
    const RecordWriter keep{record, text(prefix)};
    keep("epochs", epochs);
    fields(keep);
  }

  // Puts the rows from the file in front of those in a checkpoint's record, so that the record has
  // every epoch. If the file is missing or damaged, the epochs that the record lacks become NaN,
  // and a warning is printed. Throws if the record's history is malformed. No file is changed.
  LAMINA_LAZY void merge_file_into(Record& record) {
    const auto tensor = std::find_if(record.tensors.begin(), record.tensors.end(), is_history);
    if (tensor == record.tensors.end()) return;
    const RecordReader keep{record, text(prefix)};
    Index epochs = 0;
    keep("epochs", epochs);
    fields(keep);
    const std::vector<Index>& shape = tensor->shape;
    if (tensor->type != DType::f64 || shape.size() != 3 || shape[0] < 1 || shape[1] < 1 ||
        shape[2] < 3 || epochs_in_file_ < 0 || epochs <= epochs_in_file_ || epochs < shape[0]) {
      fail("its history is not one that Lamina writes");
    }
    const std::size_t row_bytes = tensor->values.bytes() / to_size(shape[0]);
    std::vector<double> rows;
    rows.resize(to_size(epochs) * row_bytes / sizeof(double));
    if (!read_file(rows.data(), to_size(epochs_in_file_) * row_bytes)) {
      std::fill(rows.begin(), rows.end(), std::numeric_limits<double>::quiet_NaN());
      if (epochs > shape[0]) {
        const std::string warning = text("Lamina: ", path_text(file_),
                                         " is missing or damaged, so the history of the first ",
                                         epochs - shape[0], " epochs is NaN\n");
        std::fputs(warning.c_str(), stderr);
      }
      epochs_in_file_ = 0;
      checksum_ = 0;
    }
    Storage<Cpu> all{rows.size() * sizeof(double)};
    const std::size_t earlier_bytes = all.bytes() - tensor->values.bytes();
    std::memcpy(all.data(), rows.data(), earlier_bytes);
    std::memcpy(all.data() + earlier_bytes, tensor->values.data(), tensor->values.bytes());
    tensor->values = std::move(all);
    tensor->shape[0] = epochs;
  }

  // Fills `history` from a record that has been through `merge_file_into`.
  LAMINA_LAZY static void restore(const Record& record, History& history) {
    // A checkpoint of format version 1 has the history as text under these keys, and no tensor.
    const RecordReader keep{record, "state/"};
    keep("train", history.train);
    keep("validation", history.validation);
    const auto rows = std::find_if(record.tensors.begin(), record.tensors.end(), is_history);
    if (rows == record.tensors.end()) return;
    const auto* value = rows->values.as<double>();
    for (Index epoch = 0; epoch < rows->shape[0]; ++epoch) {
      for (Index set = 0; set < rows->shape[1]; ++set, value += rows->shape[2]) {
        Metrics& metrics = (set == 0 ? history.train : history.validation).emplace_back();
        metrics = {.loss = value[0], .accuracy = value[1], .top_k_accuracy = value[2]};
        for (Index i = 3; i + 1 < rows->shape[2]; i += 2) {
          metrics.outputs.push_back({.loss = value[i], .accuracy = value[i + 1]});
        }
      }
    }
  }

 private:
  static constexpr std::string_view prefix = "state/history/";
  static constexpr std::string_view tensor_name = "checkpoint/state/history";
  // Rows are appended to the file only when more than this many are waiting.
  static constexpr Index append_threshold = 256;

  void fields(const auto& keep) {
    keep("epochs in file", epochs_in_file_);
    keep("checksum of file", checksum_);
  }

  static bool is_history(const NamedTensor& tensor) { return tensor.name == tensor_name; }

  // Returns the epochs from `begin` up to but not including `end` as a tensor of (epoch, set,
  // metric). Set 0 is training, and set 1 is validation if there is any. The metrics are the loss,
  // the accuracy and the top-k accuracy, followed by a loss and an accuracy for each entry of
  // `Metrics::outputs`.
  LAMINA_LAZY static NamedTensor rows_of(const History& history, Index begin, Index end) {
    const Index sets = history.validation.empty() ? 1 : 2;
    const Index metric_count = 3 + 2 * std::ssize(history.train[0].outputs);
    NamedTensor rows{
        .name = text(tensor_name),
        .type = DType::f64,
        .shape = {end - begin, sets, metric_count},
        .values = Storage<Cpu>{to_size((end - begin) * sets * metric_count) * sizeof(double)}};
    auto* value = rows.values.as<double>();
    for (Index epoch = begin; epoch < end; ++epoch) {
      for (Index set = 0; set < sets; ++set) {
        const Metrics& metrics = (set == 0 ? history.train : history.validation)[to_size(epoch)];
        *value++ = metrics.loss;
        *value++ = metrics.accuracy;
        *value++ = metrics.top_k_accuracy;
        for (const Metrics::OfOutput& output : metrics.outputs) {
          *value++ = output.loss;
          *value++ = output.accuracy;
        }
      }
    }
    return rows;
  }

  // Brings the file up to epoch `end`, which is not included. Bytes beyond the rows that this run
  // knows of are left from a save that was killed, and are dropped. If the file is too short, or
  // this run knows none of its rows, it is damaged or another run's, so it is moved aside and
  // written anew.
  LAMINA_LAZY void append(const History& history, Index end, std::size_t row_bytes) {
    std::error_code error;
    const std::uintmax_t file_bytes = std::filesystem::file_size(file_, error);
    const std::size_t known_bytes = to_size(epochs_in_file_) * row_bytes;
    if (error || known_bytes == 0 || file_bytes < known_bytes) {
      if (std::filesystem::exists(file_, error)) move_aside(file_);
      epochs_in_file_ = 0;
      checksum_ = 0;
    } else if (file_bytes > known_bytes) {
      std::filesystem::resize_file(file_, known_bytes, error);
      if (error) fail(path_text(file_), ": cannot write it: ", error.message());
    }
    const NamedTensor rows = rows_of(history, epochs_in_file_, end);
    LogFile file{file_};
    file.add({rows.values.as<char>(), rows.values.bytes()});
    file.sync();
    epochs_in_file_ = end;
    checksum_ = crc32c(rows.values.data(), rows.values.bytes(), checksum_);
  }

  // Reads the start of the file, and returns whether that worked and the checksum matches.
  LAMINA_LAZY bool read_file(double* rows, std::size_t bytes) const {
    try {
      InputFile{file_}.read(rows, bytes);
    } catch (const Error&) {
      return false;
    }
    return crc32c(rows, bytes) == checksum_;
  }

  std::filesystem::path file_;
  Index epochs_in_file_ = 0;
  // This is the CRC-32C of the first `epochs_in_file_` rows of the file.
  std::uint32_t checksum_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
