// A run's History in its checkpoints. Every name here is part of the file format.
//
// If each checkpoint held all of it, a run's time would grow with the square of its epochs. So once
// it outweighs the model, its rows are appended to one file that the checkpoints share.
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

class SavedHistory {
 public:
  explicit SavedHistory(const std::filesystem::path& folder) : file_(folder / "history.bin") {}

  // Adds to the record the epochs that the file lacks, or with `whole` all of them. The rows that
  // the record relies on are on the disk when this returns.
  LAMINA_LAZY void save(const History& history, bool whole, Record& record) {
    const Index epochs = std::ssize(history.train);
    if (epochs == 0) return;
    std::size_t other_bytes = 0;
    for (const NamedTensor& tensor : record.tensors) other_bytes += tensor.values.bytes();
    const Index unfiled = epochs - filed_epochs_;
    const std::size_t row_bytes = rows_of(history, 0, 1).values.bytes();
    // The last epoch always stays in the checkpoint, since the resumed run reads its figures.
    if (unfiled > fewest_to_file && to_size(unfiled) * row_bytes > other_bytes) {
      append(history, epochs - 1, row_bytes);
    }
    record.tensors.push_back(rows_of(history, whole ? 0 : filed_epochs_, epochs));
    const RecordWriter keep{record, text(prefix)};
    keep("epochs", epochs);
    fields(keep);
  }

  // Gives a checkpoint's record all of its epochs. It changes no file.
  LAMINA_LAZY void complete(Record& record) {
    const auto last = std::find_if(record.tensors.begin(), record.tensors.end(), is_history);
    if (last == record.tensors.end()) return;
    const RecordReader keep{record, text(prefix)};
    Index epochs = 0;
    keep("epochs", epochs);
    fields(keep);
    const std::vector<Index>& shape = last->shape;
    if (last->type != DType::f64 || shape.size() != 3 || shape[0] < 1 || shape[1] < 1 ||
        shape[2] < 3 || filed_epochs_ < 0 || epochs <= filed_epochs_ || epochs < shape[0]) {
      fail("its history is not one that Lamina writes");
    }
    const std::size_t row_bytes = last->values.bytes() / to_size(shape[0]);
    std::vector<double> rows;
    rows.resize(to_size(epochs) * row_bytes / sizeof(double));
    if (!read_file(rows.data(), to_size(filed_epochs_) * row_bytes)) {
      std::fill(rows.begin(), rows.end(), std::numeric_limits<double>::quiet_NaN());
      if (epochs > shape[0]) {
        const std::string warning = text("Lamina: ", path_text(file_),
                                         " is missing or damaged, so the history of the first ",
                                         epochs - shape[0], " epochs is NaN\n");
        std::fputs(warning.c_str(), stderr);
      }
      filed_epochs_ = 0;
      checksum_ = 0;
    }
    Storage<Cpu> all{rows.size() * sizeof(double)};
    const std::size_t earlier = all.bytes() - last->values.bytes();
    std::memcpy(all.data(), rows.data(), earlier);
    std::memcpy(all.data() + earlier, last->values.data(), last->values.bytes());
    last->values = std::move(all);
    last->shape[0] = epochs;
  }

  // From a record that is complete. Version 1 has notes in place of the tensor.
  LAMINA_LAZY static void restore(const Record& record, History& history) {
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
  static constexpr Index fewest_to_file = 256;

  void fields(const auto& keep) {
    keep("epochs in file", filed_epochs_);
    keep("checksum of file", checksum_);
  }

  static bool is_history(const NamedTensor& tensor) { return tensor.name == tensor_name; }

  // Its axes are the epoch, the training or the validation, and the figure.
  LAMINA_LAZY static NamedTensor rows_of(const History& history, Index begin, Index end) {
    const Index sets = history.validation.empty() ? 1 : 2;
    const Index figures = 3 + 2 * std::ssize(history.train[0].outputs);
    NamedTensor rows{
        .name = text(tensor_name),
        .type = DType::f64,
        .shape = {end - begin, sets, figures},
        .values = Storage<Cpu>{to_size((end - begin) * sets * figures) * sizeof(double)}};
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

  // Bytes past the rows that this run knows of are from a save that was killed. A file of which it
  // knows no rows is another run's, or is damaged, and is moved aside.
  LAMINA_LAZY void append(const History& history, Index end, std::size_t row_bytes) {
    std::error_code error;
    const std::uintmax_t found = std::filesystem::file_size(file_, error);
    const std::size_t known = to_size(filed_epochs_) * row_bytes;
    if (error || known == 0 || found < known) {
      if (std::filesystem::exists(file_, error)) move_aside(file_);
      filed_epochs_ = 0;
      checksum_ = 0;
    } else if (found > known) {
      std::filesystem::resize_file(file_, known, error);
      if (error) fail(path_text(file_), ": cannot write it: ", error.message());
    }
    const NamedTensor rows = rows_of(history, filed_epochs_, end);
    LogFile file{file_};
    file.add({rows.values.as<char>(), rows.values.bytes()});
    file.sync();
    filed_epochs_ = end;
    checksum_ = crc32c(rows.values.data(), rows.values.bytes(), checksum_);
  }

  LAMINA_LAZY bool read_file(double* rows, std::size_t bytes) const {
    try {
      InputFile{file_}.read(rows, bytes);
    } catch (const Error&) {
      return false;
    }
    return crc32c(rows, bytes) == checksum_;
  }

  std::filesystem::path file_;
  Index filed_epochs_ = 0;
  std::uint32_t checksum_ = 0;  // of their rows
};

}  // namespace lamina::inline LAMINA_ISA::detail
