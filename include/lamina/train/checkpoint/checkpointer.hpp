// What a Checkpoint does during a run. Every name of a field here is part of the file format.
#pragma once

#include <cstdio>
#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "lamina/core/platform/file_lock.hpp"
#include "lamina/core/platform/signals.hpp"
#include "lamina/distributed/policy.hpp"
#include "lamina/io/checkpoint/checkpoint_folder.hpp"
#include "lamina/train/callbacks/log_history.hpp"
#include "lamina/train/checkpoint/checkpoint.hpp"
#include "lamina/train/checkpoint/fingerprint.hpp"
#include "lamina/train/checkpoint/fingerprint_v1.hpp"
#include "lamina/train/checkpoint/saved_history.hpp"
#include "lamina/train/checkpoint/snapshot.hpp"
#include "lamina/train/step/totals.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// For a run with no Checkpoint.
struct NoCheckpointer {
  explicit NoCheckpointer(const auto&... /*extras*/) {}

  static std::string_view terms() { return "no Checkpoint"; }
  static void resume(auto& fit) { fit.past().checkpoints.clear(); }
  static void vote(std::span<double, 2> /*signals*/) {}
  static void count(std::span<double, 2> /*signals*/) {}
  static bool wants_pause(const Progress& /*progress*/) { return false; }
  static void after_step(auto& /*fit*/) {}
  static void after_epoch(auto& /*fit*/) {}
  static void finish(auto& /*fit*/) {}
};

// Every rank makes the same calls.
class Checkpointer {
 public:
  explicit Checkpointer(const auto&... extras) : folder_({}), history_({}) {
    (take(extras), ...);
    if (plan_.directory.empty()) fail("Checkpoint needs a directory");
    if (plan_.every_steps < 0 || plan_.keep < 1) {
      fail("Checkpoint needs an every_steps of 0 or more, and a keep of 1 or more");
    }
    folder_ = CheckpointFolder{plan_.directory};
    history_ = SavedHistory{plan_.directory};
  }
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() {
    if (DeferredSignals::noted() != 0) std::fflush(nullptr);
  }

  // That all ranks must have in common.
  LAMINA_LAZY std::string terms() const {
    return text("a Checkpoint with every_steps = ", plan_.every_steps,
                ", keep_best = ", spelling(plan_.keep_best),
                " and monitor = ", spelling(plan_.monitor));
  }

  void resume(auto& fit) {
    auto& link = fit.shop_.link;
    fit.shop_.stepper.synchronize();
    const RecordWriter keep{settings_, "settings/"};
    Settings::describe(fit, keep);
    keep("Checkpoint/monitor", plan_.monitor);
    Record record;
    std::string file;
    on_rank_0(link, [&] {
      claim_folder();
      if (const auto path = folder_.read_newest(record); !path.empty()) file = path_text(path);
      if (file.empty()) take_fingerprints(fit, record);
    });
    fit.past().checkpoints = plan_.directory;
    link.broadcast(file);
    if (file.empty()) return;
    try {
      on_rank_0(link, [&] {
        compare_settings(record.notes, settings_.notes, "settings/");
        take_fingerprints(fit, record);
        history_.complete(record);
      });
      if (link.size() > 1) share_record(record, [&](auto&& bytes) { link.broadcast(bytes); });
      restore(fit, record);
    } catch (const Error& error) {
      fail(file, ": cannot resume from it: ", error.what());
    }
    saved_ = fit.progress_.step;
    note_resume(fit.progress_, fit.history_, fit.past());
  }

  // The ranks add up their votes, one for each kind of signal.
  static void vote(std::span<double, 2> signals) {
    for (std::size_t i = 0; i < 2; ++i)
      signals[i] = DeferredSignals::noted() == DeferredSignals::kinds[i] ? 1 : 0;
  }
  static void count(std::span<double, 2> signals) {
    for (std::size_t i = 0; i < 2; ++i) {
      if (signals[i] > 0) DeferredSignals::note(DeferredSignals::kinds[i]);
    }
  }

  bool wants_pause(const Progress& progress) const {
    return due(progress) || DeferredSignals::noted() != 0;
  }

  void after_step(auto& fit) {
    if (due(fit.progress_)) save(fit, /*best=*/false);
  }

  void after_epoch(auto& fit) {
    const double value = plan_.keep_best ? monitored(fit.progress_, plan_.monitor) : best_;
    const bool best = better(plan_.monitor, value, best_);
    if (best) best_ = value;
    if (best || plan_.every_steps == 0 || due(fit.progress_) || saved_ == fit.progress_.step)
      save(fit, best);
  }

  void finish(auto& fit) {
    if (fit.progress_.step > saved_) save(fit, /*best=*/false);
  }

 private:
  template <class Extra>
  void take(const Extra& extra) {
    if constexpr (std::same_as<Extra, Checkpoint>) plan_ = extra;
  }

  bool due(const Progress& progress) const {
    return plan_.every_steps > 0 && progress.step / plan_.every_steps > saved_ / plan_.every_steps;
  }

  // The lock comes first, since opening the folder removes files that are half written.
  LAMINA_LAZY void claim_folder() {
    std::error_code reported_by_open;
    std::filesystem::create_directories(plan_.directory, reported_by_open);
    if (!lock_.take(plan_.directory / "checkpoints")) {
      fail(path_text(plan_.directory),
           ": another run is using it for its checkpoints. Give each its own directory");
    }
    folder_.open(plan_.keep_best);
  }

  static void on_rank_0(auto& link, const auto& work) {
    FirstError attempt;
    if (link.rank() == 0) attempt(work);
    link.sum({}, attempt.error());
  }

  // Throws if the record, which is empty unless the run resumes, has other fingerprints.
  void take_fingerprints(auto& fit, const Record& record) {
    if (!plan_.check_data) return;
    using T = typename std::remove_cvref_t<decltype(fit.model())>::Scalar;
    const auto& train = fit.feed_.matched().dataset();
    // These are the names that the model is about to get.
    DataNames names = with_stored_names(Access::names(fit.model()), record.notes, "");
    adopt_names(names, names_of_data(train));
    const SampleSource training = source_of<T>(train, names);
    compare_fingerprint_v1(record, training);
    Fingerprint{training, "training"}.carry(record, fingerprints_);
    fit.each([&](const auto& running) {
      running.validate([&](const auto& data, const EvaluateOptions& /*options*/) {
        Fingerprint{source_of<T>(data, names), "validation"}.carry(record, fingerprints_);
      });
    });
  }

  LAMINA_LAZY void note_resume(const Progress& progress, const History& history,
                               LogHistory& past) const {
    ResumePoint point{.checkpoints = plan_.directory,
                      .batch = {progress.total_steps, progress.loss}};
    const Index epoch_step = progress.total_steps - progress.batch;
    if (!history.train.empty()) point.train = {epoch_step, history.train.back().loss};
    if (!history.validation.empty())
      point.validation = {epoch_step, history.validation.back().loss};
    past.resumed = point;
    past.logs.clear();
  }

  void run_fields(auto& fit, const auto& keep) {
    Progress& progress = fit.progress_;
    keep("epoch", progress.epoch);
    keep("batch", progress.batch);
    keep("step", progress.step);
    keep("samples", progress.samples);
    keep("lr", progress.lr);
    keep("loss", progress.loss);
    keep("total_epochs", fit.shop_.epochs);
    keep("total_steps", fit.shop_.steps);
    keep("best", best_);
    keep("ended", fit.ended_);
    as_numbers(fit.tally_.total, [&](std::span<double> sums) { keep("sums", sums); });
    Settings::each_named(fit, [&](auto& running, const std::string& key) {
      running.keep_state(keep, "extras/" + key);
    });
  }

  void restore(auto& fit, const Record& record) {
    const RecordReader keep{record, "state/"};
    Progress& progress = fit.progress_;
    Index step = 0;
    keep("step", step);
    if (step > progress.steps)
      fail("it is at step ", step, ", but this run has only ", progress.steps);
    restore_descent(keep, fit.shop_.descent);
    run_fields(fit, keep);
    SavedHistory::restore(record, fit.history_);
    if (progress.batch < 0 || progress.batch > progress.batches || progress.epoch < 0 ||
        step != progress.epoch * progress.batches + progress.batch) {
      fail("its epoch and batch do not make its step");
    }
    progress.total_steps = fit.shop_.steps;
    const History& history = fit.history_;
    progress.metrics = progress.batch > 0 || history.train.empty() ? means_of(fit.tally_.total)
                                                                   : history.train.back();
    if (!history.validation.empty()) progress.validation = history.validation.back();
  }

  void save(auto& fit, bool best) {
    fit.tally_.catch_up();
    fit.shop_.stepper.synchronize();
    fit.tell([&](auto& running) { running.before_checkpoint(fit.progress_, fit); });
    fit.shop_.link.sum({}, fit.hooks_.error());
    const Index step = fit.progress_.step;
    on_rank_0(fit.shop_.link, [&] {
      Record record = settings_;
      const RecordWriter keep{record, "state/"};
      save_descent(keep, fit.shop_.descent);
      run_fields(fit, keep);
      record.notes.insert(fingerprints_.notes.begin(), fingerprints_.notes.end());
      record.tensors.insert(record.tensors.end(), fingerprints_.tensors.begin(),
                            fingerprints_.tensors.end());
      // A run's last checkpoint is the one that gets copied elsewhere, so it needs no other file.
      const bool is_last = fit.stopped_ || fit.progress_.epoch == fit.progress_.epochs;
      history_.save(fit.history_, is_last, record);
      if (best) folder_.write(CheckpointFolder::best, record);
      folder_.write(step, record);
      folder_.prune(plan_.keep, plan_.max_bytes);
    });
    saved_ = step;
  }

  DeferredSignals signals_;
  FileLock lock_;
  Checkpoint plan_;
  CheckpointFolder folder_;
  SavedHistory history_;
  Record settings_;      // as they were at the start
  Record fingerprints_;  // on rank 0
  Index saved_ = 0;      // the step of the last checkpoint
  double best_ = std::numeric_limits<double>::quiet_NaN();
};

template <class... Extras>
inline constexpr int checkpoints_in =
    (0 + ... + int{std::same_as<std::remove_const_t<Extras>, Checkpoint>});

template <class... Extras>
using CheckpointerFor =
    std::conditional_t<(checkpoints_in<Extras...> > 0), Checkpointer, NoCheckpointer>;

}  // namespace lamina::inline LAMINA_ISA::detail
