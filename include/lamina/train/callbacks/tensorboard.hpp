#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/io/file/folder.hpp"
#include "lamina/io/safetensors/safetensors_writer.hpp"
#include "lamina/io/tensorboard/event_search.hpp"
#include "lamina/io/tensorboard/summary_writer.hpp"
#include "lamina/train/callbacks/callback.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

class BoardLog {
 public:
  void fields(auto&& /*keep*/) {}

  // The file is made only when there is something to log. A call of fit that resumes at its end
  // must not hide what later calls have logged.
  LAMINA_LAZY void begin(const std::filesystem::path& directory, const Progress& progress,
                         LogHistory& past) {
    make_folder(directory);
    past_ = &past;
    directory_ = directory;
    steps_before_ = progress.total_steps;
    // A signal in an epoch's last step leaves the epoch's end to the run that resumes, and several
    // may try. Each hides that whole step and logs it again, since part of one cannot be hidden.
    first_step_ = steps_before_ + (progress.batch == progress.batches ? 0 : 1);
  }

  // Whether the last step was taken before the run resumed.
  bool is_restored(const Progress& progress) const { return progress.total_steps == steps_before_; }

  LAMINA_LAZY void add_step(const Progress& progress) {
    writer().add_scalar("batch/loss", progress.loss, progress.total_steps);
    writer().add_scalar("batch/lr", progress.lr, progress.total_steps);
  }

  LAMINA_LAZY void add_metrics(std::string_view set, const Metrics& metrics, Index step) {
    const auto add = [&](std::string_view name, double value) {
      if (!std::isnan(value)) writer().add_scalar(text(set, '/', name), value, step);
    };
    add("loss", metrics.loss);
    add("accuracy", metrics.accuracy);
    add("top_k_accuracy", metrics.top_k_accuracy);
    for (std::size_t i = 0; i < metrics.outputs.size(); ++i) {
      add(text("output_", i, "/loss"), metrics.outputs[i].loss);
      add(text("output_", i, "/accuracy"), metrics.outputs[i].accuracy);
    }
  }

  // A step that also ends an epoch has only one set. A checkpoint holds no gradients.
  void add_histograms(const auto& event) {
    if (histograms_at_ == event.total_steps) return;
    histograms_at_ = event.total_steps;
    add_tensors("weights/", run_of(event).weights());
    if (!is_restored(event)) add_tensors("gradients/", run_of(event).gradients());
  }

  LAMINA_LAZY void flush() {
    if (!writer_) return;
    writer_->flush();
    std::error_code error;
    log_->bytes = std::filesystem::file_size(log_->file, error);
  }

 private:
  LAMINA_LAZY SummaryWriter& writer() {
    if (writer_) return *writer_;
    log_ = &past_->logs[path_text(resolved(directory_))];
    const std::string suffix = text(tag_prefix, tag_for(past_->checkpoints, directory_));
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(log_->file, error);
    if (error) take_folder();
    // A call of fit that threw may have left a torn record, which no reader would get past.
    if (!error && bytes == log_->bytes && path_text(log_->file).ends_with(suffix)) {
      return writer_.emplace(SummaryWriter{LogFile{log_->file}});
    }
    *log_ = {.file = events::create_file_in(directory_, suffix)};
    SummaryWriter& fresh = writer_.emplace(SummaryWriter{LogFile{log_->file}});
    fresh.start({.purge_step = first_step_});
    return fresh;
  }

  // Moves another run's files into a subfolder, which TensorBoard shows as a run of its own.
  LAMINA_LAZY void take_folder() const {
    const std::vector<std::filesystem::path> files = events::files_in(directory_);
    const std::filesystem::path aside = directory_ / "run";
    LogChoice choice;
    if (past_->resumed) {
      const ResumePoint& point = *past_->resumed;
      const std::string name = files.empty() ? "" : path_text(files.back().filename());
      const std::size_t at = name.rfind(tag_prefix);
      choice = choose_log(directory_, at < name.size() ? name.substr(at + tag_prefix.size()) : "",
                          tag_for(point.checkpoints, directory_), aside, point, agreement_of<>);
    }
    if (choice.is_own) return;
    const std::filesystem::path other = numbered(aside, free_number(aside));
    if (!files.empty()) make_folder(other);
    for (const std::filesystem::path& file : files) move_aside(file, other / file.filename());
    if (choice.source.empty()) return;
    for (const std::filesystem::path& file : events::files_in(choice.source)) {
      std::error_code error;
      std::filesystem::copy_file(file, directory_ / file.filename(), error);
      if (error) fail(path_text(file), ": cannot copy it: ", error.message());
    }
  }

  LAMINA_LAZY static Agreement agreement_of(const std::filesystem::path& folder,
                                            const ResumePoint& point) {
    Agreement agreement = Agreement::unknown;
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder, ignored)) return agreement;
    const auto compare = [&](std::string_view tag, const KnownLoss& loss) {
      if (loss.step == 0 || std::isnan(loss.value)) return;
      if (const std::optional<float> logged = events::find_scalar(folder, tag, loss.step)) {
        add_evidence(agreement, *logged == static_cast<float>(loss.value));
      }
    };
    compare("batch/loss", point.batch);
    compare("train/loss", point.train);
    compare("validation/loss", point.validation);
    return agreement;
  }

  LAMINA_LAZY void add_tensors(std::string_view group, std::span<const NamedTensor> tensors) {
    for (const NamedTensor& tensor : tensors) {
      if (tensor.type == DType::f32) add_tensor<float>(group, tensor);
      if (tensor.type == DType::f64) add_tensor<double>(group, tensor);
    }
  }

  template <concepts::Scalar T>
  void add_tensor(std::string_view group, const NamedTensor& tensor) {
    const FlatView<Cpu, const T> values{tensor.values.as<T>(),
                                        static_cast<Index>(tensor.values.bytes() / sizeof(T))};
    writer().add_histogram(text(group, tensor.name), values, histograms_at_);
  }

  // The name of an event file ends with this and its tag.
  static constexpr std::string_view tag_prefix = ".lamina-";

  std::filesystem::path directory_;
  LogHistory* past_ = nullptr;
  LogHistory::Log* log_ = nullptr;
  Index steps_before_ = 0;
  Index first_step_ = 0;
  Index histograms_at_ = -1;
  std::optional<SummaryWriter> writer_;
};

}  // namespace detail

/// Logs a run for `tensorboard --logdir`: batches' losses and rates, each epoch's metrics, and
/// histograms of the weights and gradients. Only rank 0 writes. A period of 0 means never. Another
/// run's files are first moved into a subfolder. Throws if a period is negative, or the folder or
/// its file cannot be written.
struct TensorBoard {
  std::filesystem::path directory;
  /// How often to log a batch's loss and rate.
  Index every_steps = 1;
  Index histograms_every_epochs = 1;
  Index histograms_every_steps = 0;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "TensorBoard";
  using State = detail::BoardLog;

  void on_fit_begin(const auto& event) const {
    if (directory.empty()) detail::fail("TensorBoard needs a directory");
    if (every_steps < 0 || histograms_every_epochs < 0 || histograms_every_steps < 0) {
      detail::fail("TensorBoard needs periods of 0 or more");
    }
    if (event.rank == 0) event.state.begin(directory, event, run_of(event).log_history());
  }

  void on_step_end(const auto& event) const {
    if (event.rank != 0) return;
    if (detail::is_multiple(event.total_steps, every_steps)) event.state.add_step(event);
    if (detail::is_multiple(event.total_steps, histograms_every_steps)) {
      event.state.add_histograms(event);
    }
  }

  void on_epoch_end(const auto& event) const {
    if (event.rank != 0) return;
    if (event.state.is_restored(event)) on_step_end(event);
    event.state.add_metrics("train", event.metrics, event.total_steps);
    if (event.validation) {
      event.state.add_metrics("validation", *event.validation, event.total_steps);
    }
    if (detail::is_multiple(event.epoch + 1, histograms_every_epochs)) {
      event.state.add_histograms(event);
    }
  }

  static void on_checkpoint(const auto& event) { event.state.flush(); }
  static void on_fit_end(const auto& event) { event.state.flush(); }
};

}  // namespace lamina::inline LAMINA_ISA
