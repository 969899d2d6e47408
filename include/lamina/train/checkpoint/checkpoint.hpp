// Defines `Checkpoint`, the options that a user passes to `fit`. checkpointer.hpp does the saving
// and resuming.
#pragma once

#include <cstdint>
#include <filesystem>

#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA {

/// Makes `fit` save the whole state of a run, and resume from the newest intact checkpoint in
/// `directory`. `fit` also saves when the run ends, and on SIGINT or SIGTERM, after which the
/// signal has its usual effect. Only rank 0 touches the files.
///
/// `fit` throws if it cannot write to the directory, or if another run is still using it after 30
/// seconds. It also throws if the checkpoint has a newer format, or comes from a run with another
/// network, other settings or other data.
struct Checkpoint {
  std::filesystem::path directory;
  /// A checkpoint is saved after every this many steps. With 0, one is saved after each epoch.
  Index every_steps = 0;
  /// This many of the newest checkpoints are kept, and older ones are deleted.
  Index keep = 3;
  /// Unless this is 0, fewer checkpoints are kept if they would take more than this many bytes. The
  /// newest is always kept.
  std::uintmax_t max_bytes = 0;
  /// If this is set, the best epoch's checkpoint is also kept, as best.safetensors, which `load`
  /// can open.
  bool keep_best = true;
  /// The best epoch is chosen by this metric, on the validation set if there is one, and otherwise
  /// on the training set.
  Monitor monitor = Monitor::loss;
  /// If this is set, `fit` reads samples of the training and validation sets at the start, and
  /// refuses to resume from a checkpoint that was made with other data.
  bool check_data = true;
};

}  // namespace lamina::inline LAMINA_ISA
