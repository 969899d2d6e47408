#pragma once

#include <cstdint>
#include <filesystem>

#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA {

/// Makes `fit` save all that a run consists of, and resume from the newest whole checkpoint in the
/// directory. It also saves at the end, and on SIGINT or SIGTERM, which then take their course.
/// Only rank 0 touches the files. `fit` throws if it cannot write there, if another run is still
/// using the directory after 30 s, or if a checkpoint is of a later format, another network, other
/// settings or other data.
struct Checkpoint {
  std::filesystem::path directory;
  /// With 0, it saves after each epoch.
  Index every_steps = 0;
  /// How many of the newest it keeps.
  Index keep = 3;
  /// If not 0, it keeps fewer so that they fit in this, but always one.
  std::uintmax_t max_bytes = 0;
  /// Whether it also keeps the best epoch's, as best.safetensors, which `load` can open.
  bool keep_best = true;
  /// Of the validation, or without one of the training.
  Monitor monitor = Monitor::loss;
  /// Whether to read the training and validation sets at the start, and refuse a checkpoint of a
  /// run on other data.
  bool check_data = true;
};

}  // namespace lamina::inline LAMINA_ISA
