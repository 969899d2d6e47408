// Saves and resumes a call of `fit` that was given a `Checkpoint`. Every key here is part of the
// file format.
//
// A checkpoint is one `Record`, which holds tensors and "notes" (strings stored under keys). In
// this file, `keep(key, value)` writes a value to a record if `keep` is a `RecordWriter`, and reads
// it back if it is a `RecordReader`. The record has the settings, which must match when the run
// resumes (settings.hpp), fingerprints of the data, which must match too (fingerprint.hpp), the
// model and the optimiser's state (snapshot.hpp), the history (saved_history.hpp), and the loop's
// own state.
#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <type_traits>

#include "lamina/core/platform/file_lock.hpp"
#include "lamina/core/platform/signals.hpp"
#include "lamina/io/checkpoint/checkpoint_folder.hpp"
#include "lamina/train/checkpoint/checkpoint.hpp"
#include "lamina/train/checkpoint/fingerprint.hpp"
#include "lamina/train/checkpoint/fingerprint_v1.hpp"
#include "lamina/train/checkpoint/saved_history.hpp"
#include "lamina/train/checkpoint/snapshot.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A `Checkpointer` saves and restores one run. Its base class, in train/fit_setup.hpp, says when
// the loop calls each public function. Every rank makes the same calls, and only rank 0 touches the
// files. While this object lives, SIGINT and SIGTERM are deferred, so that the run can save before
// they end the process.
template <concepts::Device D, concepts::Scalar T>
class Checkpointer final : public CheckpointHooks<D, T> {
 public:
  explicit Checkpointer(const Checkpoint& options)
      : options_(options), folder_(options.directory), history_(options.directory) {}
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() override {
    if (logs_ != nullptr) logs_->checkpoints.clear();
    // A deferred signal is about to end the process, which would lose any buffered output.
    if (DeferredSignals::pending_signal() != 0) std::fflush(nullptr);
  }

  std::string settings_text() const override {
    return text("a Checkpoint with every_steps = ", options_.every_steps,
                ", keep_best = ", to_note_text(options_.keep_best),
                " and monitor = ", to_note_text(options_.monitor));
  }

  void resume(Fit<D, T>& fit) override {
    Link<D>& link = fit.trainer.link;
    fit.trainer.stepper.synchronize();
    const RecordWriter keep{settings_, "settings/"};
    describe_run(keep, fit);
    keep("Checkpoint/monitor", options_.monitor);
    Record record;
    std::string file;
    on_rank_0(link, [&] {
      lock_folder();
      if (const auto path = folder_.read_newest(record); !path.empty()) file = path_text(path);
      if (file.empty()) take_fingerprints(fit, record);
    });
    logs_ = &fit.log_history();
    logs_->checkpoints = options_.directory;
    link.broadcast(file);
    if (file.empty()) return;
    try {
      on_rank_0(link, [&] {
        // A checkpoint without this setting is from a release that never grouped samples.
        record.notes.try_emplace("settings/group_by_length", "false");
        compare_settings(record.notes, settings_.notes, "settings/");
        take_fingerprints(fit, record);
        history_.merge_file_into(record);
      });
      if (link.size() > 1) broadcast_record(record, [&](auto&& bytes) { link.broadcast(bytes); });
      restore(fit, record);
    } catch (const Error& error) {
      fail(file, ": cannot resume from it: ", error.what());
    }
    saved_step_ = fit.progress.step;
    note_resume(fit.progress, fit.history);
  }

  void report_signals(std::span<double, 2> received) const override {
    for (std::size_t i = 0; i < 2; ++i) {
      received[i] = DeferredSignals::pending_signal() == DeferredSignals::kinds[i] ? 1 : 0;
    }
  }

  void adopt_signals(std::span<const double, 2> received) override {
    for (std::size_t i = 0; i < 2; ++i) {
      if (received[i] > 0) DeferredSignals::defer(DeferredSignals::kinds[i]);
    }
  }

  bool wants_pause(const Progress& progress) const override {
    return is_due(progress) || DeferredSignals::pending_signal() != 0;
  }

  void after_step(Fit<D, T>& fit) override {
    if (is_due(fit.progress)) save(fit, /*is_best=*/false);
  }

  void after_epoch(Fit<D, T>& fit) override {
    const double value = options_.keep_best ? monitored(fit.progress, options_.monitor) : best_;
    const bool is_best = better(options_.monitor, value, best_);
    if (is_best) best_ = value;
    // If a checkpoint has already been saved at this step, it lacks the end of the epoch, so it is
    // replaced.
    if (is_best || options_.every_steps == 0 || is_due(fit.progress) ||
        saved_step_ == fit.progress.step) {
      save(fit, is_best);
    }
  }

  void finish(Fit<D, T>& fit) override {
    if (fit.progress.step > saved_step_) save(fit, /*is_best=*/false);
  }

 private:
  // Returns whether the run has reached a multiple of `every_steps` since the last checkpoint.
  bool is_due(const Progress& progress) const {
    const Index period = options_.every_steps;
    return period > 0 && progress.step / period > saved_step_ / period;
  }

  // The lock is taken first, since opening the folder removes files that are half written.
  void lock_folder() {
    std::error_code reported_by_open;
    std::filesystem::create_directories(options_.directory, reported_by_open);
    if (!lock_.take(options_.directory / "checkpoints")) {
      fail(path_text(options_.directory),
           ": another run is using it for its checkpoints. Give each its own directory");
    }
    folder_.open(options_.keep_best);
  }

  // Runs `work` on rank 0 only. If it throws, this throws on all ranks: `link.sum` is given nothing
  // to add, and only passes the exception on.
  static void on_rank_0(Link<D>& link, const auto& work) {
    FirstError first_error;
    if (link.rank() == 0) first_error.try_run(work);
    link.sum({}, first_error.get());
  }

  // Finds the fingerprints that this run's checkpoints will hold. `record` is empty unless the run
  // resumes, and then this throws if it has the fingerprints of other data.
  void take_fingerprints(Fit<D, T>& fit, const Record& record) {
    if (!options_.check_data) return;
    // The samples are read in the order of the names that the model is about to get.
    DataNames names = with_stored_names(fit.trainer.model().names, record.notes, "");
    fit.setup.data.offer_names(names);
    const SampleSource training = source_of(fit.setup.data, names);
    compare_fingerprint_v1(record, training);
    Fingerprint{training, "training"}.check_and_store(record, fingerprints_);
    if (fit.setup.validation_data == nullptr) return;
    Fingerprint{source_of(*fit.setup.validation_data, names), "validation"}.check_and_store(
        record, fingerprints_);
  }

  // Tells the logging callbacks which losses the checkpoint holds, so that each can recognise its
  // own log from before the run resumed.
  void note_resume(const Progress& progress, const History& history) const {
    ResumePoint point{.checkpoints = options_.directory,
                      .batch = {progress.total_steps, progress.loss}};
    const Index epoch_step = progress.total_steps - progress.batch;
    if (!history.train.empty()) point.train = KnownLoss{epoch_step, history.train.back().loss};
    if (!history.validation.empty()) {
      point.validation = KnownLoss{epoch_step, history.validation.back().loss};
    }
    logs_->resumed = point;
    logs_->logs.clear();
  }

  // Saves or restores the state of the loop and of its callbacks.
  void loop_fields(Fit<D, T>& fit, const auto& keep) {
    Progress& progress = fit.progress;
    keep("epoch", progress.epoch);
    keep("batch", progress.batch);
    keep("step", progress.step);
    keep("samples", progress.samples);
    keep("lr", progress.lr);
    keep("loss", progress.loss);
    keep("total_epochs", fit.trainer.total_epochs);
    keep("total_steps", fit.trainer.total_steps);
    keep("best", best_);
    keep("ended", fit.stop_flags.for_good);
    std::span<double> sums = fit.epoch_loss.total.values();
    keep("sums", sums);
    for_each_saved_callback(fit.setup, [&](auto& callback, const std::string& key) {
      callback.keep_state(keep, "extras/" + key);
    });
  }

  // Restores the model, the optimiser and the loop from a record. Throws if it does not fit this
  // run.
  void restore(Fit<D, T>& fit, const Record& record) {
    const RecordReader keep{record, "state/"};
    Progress& progress = fit.progress;
    Index step = 0;
    keep("step", step);
    if (step > progress.steps) {
      fail("it is at step ", step, ", but this run has only ", progress.steps);
    }
    restore_snapshot(keep, fit.trainer.optimizer, fit.setup.fields);
    loop_fields(fit, keep);
    SavedHistory::restore(record, fit.history);
    if (progress.batch < 0 || progress.batch > progress.batches || progress.epoch < 0 ||
        step != progress.epoch * progress.batches + progress.batch) {
      fail("its epoch and batch do not make its step");
    }
    progress.total_steps = fit.trainer.total_steps;
    const History& history = fit.history;
    progress.metrics = progress.batch > 0 || history.train.empty() ? fit.epoch_loss.total.metrics()
                                                                   : history.train.back();
    if (!history.validation.empty()) progress.validation = history.validation.back();
  }

  // Saves a checkpoint of the current step. The callbacks are told first, so that their logs are on
  // disk up to this step.
  void save(Fit<D, T>& fit, bool is_best) {
    fit.epoch_loss.catch_up();
    fit.trainer.stepper.synchronize();
    fit.run_callbacks(Hook::checkpoint);
    fit.trainer.link.sum({}, fit.callback_error.get());
    const Index step = fit.progress.step;
    on_rank_0(fit.trainer.link, [&] {
      Record record = settings_;
      const RecordWriter keep{record, "state/"};
      save_snapshot(keep, fit.trainer.optimizer, fit.setup.fields);
      loop_fields(fit, keep);
      record.notes.insert(fingerprints_.notes.begin(), fingerprints_.notes.end());
      record.tensors.insert(record.tensors.end(), fingerprints_.tensors.begin(),
                            fingerprints_.tensors.end());
      // A run's last checkpoint is the one that gets copied elsewhere, so it holds its whole
      // history and needs no other file.
      const bool is_last = fit.stop_flags.stopping || fit.progress.epoch == fit.progress.epochs;
      history_.save(fit.history, is_last, record);
      if (is_best) folder_.write(CheckpointFolder::best, record);
      folder_.write(step, record);
      folder_.prune(options_.keep, options_.max_bytes);
    });
    saved_step_ = step;
  }

  // This is the first member, so a signal takes effect only after all the others are destroyed.
  DeferredSignals signals_;
  FileLock<> lock_;
  Checkpoint options_;
  CheckpointFolder folder_;
  SavedHistory history_;
  LogHistory* logs_ = nullptr;
  // These are the settings as they were at the start of the run.
  Record settings_;
  // These identify the training and validation data. They are empty on every rank but 0.
  Record fingerprints_;
  // This is the step of the last checkpoint.
  Index saved_step_ = 0;
  // This is the best value of the monitored metric so far.
  double best_ = std::numeric_limits<double>::quiet_NaN();
};

// Returns the checkpointer for a run. Throws if an option is out of range.
template <concepts::Device D, concepts::Scalar T>
std::unique_ptr<CheckpointHooks<D, T>> make_checkpointer(const Checkpoint& options) {
  if (options.directory.empty()) fail("Checkpoint needs a directory");
  if (options.every_steps < 0 || options.keep < 1) {
    fail("Checkpoint needs an every_steps of 0 or more, and a keep of 1 or more");
  }
  return std::make_unique<Checkpointer<D, T>>(options);
}

template <class Extra>
inline constexpr bool is_checkpoint = std::same_as<std::remove_cvref_t<Extra>, Checkpoint>;

}  // namespace lamina::inline LAMINA_ISA::detail
