// Defines `TensorBoard`, the callback that logs a run as TensorBoard's event files. io/tensorboard/
// has the file format.
//
// An event file is never truncated. A resumed run starts a new file with a "purge step", which
// tells TensorBoard to hide whatever older files logged from that step on. Files of another run are
// moved into a subfolder. A run recognises its own files by their losses, and by a "tag" in their
// names that identifies its checkpoint folder (see log_history.hpp). This has nothing to do with
// the tags that name TensorBoard's charts.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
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

// The state of a `TensorBoard` callback during one call of `fit`. Only rank 0 writes through it.
class TensorBoardState {
 public:
  // A checkpoint saves none of this state.
  void fields(auto&& /*keep*/) {}

  // Makes the folder. The event file is not made until there is something to log. Otherwise a call
  // of `fit` that resumes with nothing left to train would hide what later calls have logged.
  LAMINA_LAZY void begin(const std::filesystem::path& directory, const Progress& progress,
                         LogHistory& history) {
    make_folder(directory);
    history_ = &history;
    directory_ = directory;
    steps_before_ = progress.total_steps;
    // If a signal stopped the run in an epoch's last step, the resumed run logs the end of that
    // epoch, and may itself be interrupted after doing so. TensorBoard cannot hide part of a step,
    // so each attempt hides that whole step and logs it again.
    purge_step_ = steps_before_ + (progress.batch == progress.batches ? 0 : 1);
  }

  // Returns whether this call of `fit` has yet to take a step. At the end of an epoch, that means
  // that the epoch's last step was taken before the run resumed.
  bool has_taken_no_step(const Progress& progress) const {
    return progress.total_steps == steps_before_;
  }

  LAMINA_LAZY void add_step(const Progress& progress) {
    writer().add_scalar("batch/loss", progress.loss, progress.total_steps);
    writer().add_scalar("batch/lr", progress.lr, progress.total_steps);
  }

  // Logs those metrics that were measured. `set` is "train" or "validation".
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

  // Logs histograms of the weights and gradients, at most once per step, even if that step also
  // ends an epoch. A checkpoint holds no gradients, so there are none until a resumed run takes a
  // step.
  void add_histograms(const auto& event) {
    if (histogram_step_ == event.total_steps) return;
    histogram_step_ = event.total_steps;
    add_tensors("weights/", run_of(event).weights());
    if (!has_taken_no_step(event)) add_tensors("gradients/", run_of(event).gradients());
  }

  LAMINA_LAZY void flush() {
    if (!writer_) return;
    writer_->flush();
    std::error_code error;
    known_log_->bytes = std::filesystem::file_size(known_log_->file, error);
  }

 private:
  // Returns the writer. The first call opens the file that this trainer last wrote in the folder,
  // if it can be continued, and otherwise makes a new one.
  LAMINA_LAZY SummaryWriter& writer() {
    if (writer_) return *writer_;
    known_log_ = &history_->logs[path_text(resolved(directory_))];
    const std::string suffix = text(tag_prefix, tag_for(history_->checkpoints, directory_));
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(known_log_->file, error);
    // An error means that this trainer has no file here, so any files may be another run's.
    if (error) prepare_folder();
    // The old file is continued only if it has the size that it had at the last flush, and the
    // right tag. A call of `fit` that threw may have left half a record, and no reader would get
    // past that.
    if (!error && bytes == known_log_->bytes && path_text(known_log_->file).ends_with(suffix)) {
      return writer_.emplace(SummaryWriter{LogFile{known_log_->file}});
    }
    *known_log_ = {.file = events::create_file_in(directory_, suffix)};
    SummaryWriter& fresh = writer_.emplace(SummaryWriter{LogFile{known_log_->file}});
    fresh.start({.purge_step = purge_step_});
    return fresh;
  }

  // Unless the folder's event files are this run's own, moves them into a subfolder such as run.1,
  // which TensorBoard shows as a separate run. If a resumed run's earlier log is in one of those
  // subfolders, it is copied back.
  LAMINA_LAZY void prepare_folder() const {
    const std::vector<std::filesystem::path> files = events::files_in(directory_);
    const std::filesystem::path base_path = directory_ / "run";
    LogChoice choice;
    if (history_->resumed) {
      const ResumePoint& point = *history_->resumed;
      const std::string name = files.empty() ? "" : path_text(files.back().filename());
      const std::size_t at = name.rfind(tag_prefix);
      choice = choose_log(directory_, at < name.size() ? name.substr(at + tag_prefix.size()) : "",
                          tag_for(point.checkpoints, directory_), base_path, point, agreement_of<>);
    }
    if (choice.is_own) return;
    const std::filesystem::path subfolder = numbered(base_path, free_number(base_path));
    if (!files.empty()) make_folder(subfolder);
    for (const std::filesystem::path& file : files) move_aside(file, subfolder / file.filename());
    if (choice.source.empty()) return;
    for (const std::filesystem::path& file : events::files_in(choice.source)) {
      std::error_code error;
      std::filesystem::copy_file(file, directory_ / file.filename(), error);
      if (error) fail(path_text(file), ": cannot copy it: ", error.message());
    }
  }

  // Compares the losses in a folder's event files with those of a checkpoint.
  LAMINA_LAZY static Agreement agreement_of(const std::filesystem::path& folder,
                                            const ResumePoint& point) {
    Agreement agreement = Agreement::unknown;
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder, ignored)) return agreement;
    const auto compare = [&](std::string_view chart, const KnownLoss& loss) {
      if (loss.step == 0 || std::isnan(loss.value)) return;
      if (const std::optional<float> logged = events::find_scalar(folder, chart, loss.step)) {
        add_evidence(agreement, *logged == static_cast<float>(loss.value));
      }
    };
    compare("batch/loss", point.batch);
    compare("train/loss", point.train);
    compare("validation/loss", point.validation);
    return agreement;
  }

  // Logs a histogram of each floating-point tensor.
  LAMINA_LAZY void add_tensors(std::string_view prefix, const std::vector<NamedTensor>& tensors) {
    for (const NamedTensor& tensor : tensors) {
      if (tensor.type == DType::f32) add_tensor<float>(prefix, tensor);
      if (tensor.type == DType::f64) add_tensor<double>(prefix, tensor);
    }
  }

  template <concepts::Scalar T>
  void add_tensor(std::string_view prefix, const NamedTensor& tensor) {
    const FlatView<Cpu, const T> values{tensor.values.as<T>(),
                                        static_cast<Index>(tensor.values.bytes() / sizeof(T))};
    writer().add_histogram(text(prefix, tensor.name), values, histogram_step_);
  }

  // The name of an event file ends with this text, followed by the log's tag.
  static constexpr std::string_view tag_prefix = ".lamina-";

  std::filesystem::path directory_;
  LogHistory* history_ = nullptr;
  // This is the entry of `history_` for this folder. It is null until a file is opened.
  LogHistory::Log* known_log_ = nullptr;
  // This is the number of steps that the trainer had taken when this call of `fit` began or
  // resumed.
  Index steps_before_ = 0;
  // A new event file hides what older ones logged from this step on.
  Index purge_step_ = 0;
  // This is the last step for which histograms were logged.
  Index histogram_step_ = -1;
  std::optional<SummaryWriter> writer_;
};

}  // namespace detail

/// Logs a run for `tensorboard --logdir`: each batch's loss and learning rate, each epoch's
/// metrics, and histograms of the weights and gradients. Only rank 0 writes. If the directory has
/// another run's event files, they are first moved into a subfolder. `fit` throws if the
/// directory's name is empty, a period is negative, or the log cannot be written.
struct TensorBoard {
  std::filesystem::path directory;
  /// A batch's loss and learning rate are logged after every this many steps, or never if it is 0.
  Index every_steps = 1;
  /// Histograms are logged at the end of every this many epochs, unless it is 0.
  Index histograms_every_epochs = 1;
  /// Histograms are also logged after every this many steps, unless it is 0.
  Index histograms_every_steps = 0;

 private:
  friend detail::PartAccess;
  static constexpr std::string_view name = "TensorBoard";
  using State = detail::TensorBoardState;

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
    // If the run has resumed just before the end of this epoch, the purge step hides the epoch's
    // last step, so that step is logged again.
    if (event.state.has_taken_no_step(event)) on_step_end(event);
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
