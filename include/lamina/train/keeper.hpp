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
#include "lamina/io/checkpoint_folder.hpp"
#include "lamina/train/checkpoint.hpp"
#include "lamina/train/fingerprint.hpp"
#include "lamina/train/snapshot.hpp"
#include "lamina/train/totals.hpp"

namespace lamina::detail {

// For a run with no Checkpoint.
struct NoKeeper {
  explicit NoKeeper(const auto&... /*extras*/) {}

  static std::string_view terms() { return "no Checkpoint"; }
  static void resume(auto& /*fit*/) {}
  static void vote(std::span<double, 2> /*signals*/) {}
  static void count(std::span<double, 2> /*signals*/) {}
  static bool wants_pause(const Progress& /*progress*/) { return false; }
  static void after_step(auto& /*fit*/) {}
  static void after_epoch(auto& /*fit*/) {}
  static void finish(auto& /*fit*/) {}
};

// Every rank makes the same calls.
class Keeper {
 public:
  explicit Keeper(const auto&... extras) : folder_({}) {
    (take(extras), ...);
    if (plan_.directory.empty()) fail("Checkpoint needs a directory");
    if (plan_.every_steps < 0 || plan_.keep < 1) {
      fail("Checkpoint needs an every_steps of 0 or more, and a keep of 1 or more");
    }
    folder_ = CheckpointFolder{plan_.directory};
  }
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper() {
    if (DeferredSignals::noted() != 0) std::fflush(nullptr);
  }

  // That all ranks must have in common.
  LAMINA_RARE std::string terms() const {
    return text("a Checkpoint with every_steps = ", plan_.every_steps,
                ", keep_best = ", spelling(plan_.keep_best),
                " and monitor = ", spelling(plan_.monitor));
  }

  LAMINA_COLD void resume(auto& fit) {
    auto& link = fit.shop_.link;
    fit.shop_.stepper.settle();
    const RecordWriter keep{settings_, "settings/"};
    Settings::describe(fit, keep);
    keep("Checkpoint/monitor", plan_.monitor);
    Record record;
    std::string file;
    on_rank_0(link, [&] {
      claim_folder();
      if (plan_.check_data) fingerprint_ = fit.feed_.fingerprint();
      if (const auto path = folder_.read_newest(record); !path.empty()) file = path_text(path);
    });
    link.broadcast(file);
    if (file.empty()) return;
    if (link.size() > 1) share_record(record, [&](auto&& bytes) { link.broadcast(bytes); });
    try {
      restore(fit, record);
    } catch (const Error& error) {
      fail(file, ": cannot resume from it: ", error.what());
    }
    saved_ = fit.progress_.step;
    fit.shop_.past.resumed = true;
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
  LAMINA_RARE void claim_folder() {
    std::error_code reported_by_open;
    std::filesystem::create_directories(plan_.directory, reported_by_open);
    if (!lock_.take(plan_.directory / "checkpoints")) {
      fail(path_text(plan_.directory),
           ": another run is using it for its checkpoints. Give each its own directory");
    }
    folder_.open(plan_.keep_best);
  }

  static void on_rank_0(auto& link, const auto& work) {
    Attempts attempt;
    if (link.rank() == 0) attempt(work);
    link.sum({}, attempt.error());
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
    keep("train", fit.history_.train);
    keep("validation", fit.history_.validation);
    as_numbers(fit.tally_.total, [&](std::span<double> sums) { keep("sums", sums); });
    Settings::each_named(fit, [&](auto& running, const std::string& key) {
      running.keep_state(keep, "extras/" + key);
    });
  }

  LAMINA_COLD void restore(auto& fit, const Record& record) {
    compare_settings(record.notes, settings_.notes, "settings/");
    on_rank_0(fit.shop_.link, [&] {
      Fingerprint saved;
      RecordReader{record}(fingerprint_key, saved);
      compare_fingerprints(saved, fingerprint_);
    });
    const RecordReader keep{record, "state/"};
    Progress& progress = fit.progress_;
    Index step = 0;
    keep("step", step);
    if (step > progress.steps)
      fail("it is at step ", step, ", but this run has only ", progress.steps);
    restore_descent(keep, fit.shop_.descent);
    run_fields(fit, keep);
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

  LAMINA_COLD void save(auto& fit, bool best) {
    fit.tally_.catch_up();
    fit.shop_.stepper.settle();
    fit.tell([&](auto& running) { running.before_checkpoint(fit.progress_, fit); });
    fit.shop_.link.sum({}, fit.hooks_.error());
    const Index step = fit.progress_.step;
    on_rank_0(fit.shop_.link, [&] {
      Record record = settings_;
      const RecordWriter keep{record, "state/"};
      save_descent(keep, fit.shop_.descent);
      run_fields(fit, keep);
      if (!fingerprint_.empty()) RecordWriter{record}(fingerprint_key, fingerprint_);
      if (best) folder_.write(CheckpointFolder::best, record);
      folder_.write(step, record);
      folder_.prune(step, plan_.keep, plan_.max_bytes);
    });
    saved_ = step;
  }

  static constexpr std::string_view fingerprint_key = "samples/fingerprint";

  DeferredSignals signals_;
  FileLock lock_;
  Checkpoint plan_;
  CheckpointFolder folder_;
  Record settings_;          // as they were at the start
  Fingerprint fingerprint_;  // on rank 0
  Index saved_ = 0;          // the step of the last checkpoint
  double best_ = std::numeric_limits<double>::quiet_NaN();
};

template <class... Extras>
inline constexpr int checkpoints_in =
    (0 + ... + int{std::same_as<std::remove_const_t<Extras>, Checkpoint>});

template <class... Extras>
using KeeperFor = std::conditional_t<(checkpoints_in<Extras...> > 0), Keeper, NoKeeper>;

}  // namespace lamina::detail
