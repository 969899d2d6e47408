#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "lamina/core/tensor.hpp"
#include "lamina/io/tensorboard/event_file.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {
class BoardLog;
}  // namespace detail

/// The settings of a `SummaryWriter`.
struct SummaryOptions {
  /// For a run that resumes: hides what the folder's older files hold for this step and later ones.
  std::optional<Index> purge_step{};
};

/// Writes your own figures for TensorBoard, to a new file. Give each writer that is open at one
/// time a folder of its own. Every function throws if the file cannot be written.
class SummaryWriter {
 public:
  /// Makes the folder if need be.
  LAMINA_LAZY explicit SummaryWriter(const std::filesystem::path& directory,
                                     const SummaryOptions& options = {})
      : file_(detail::events::create_file_in(directory)) {
    start(options);
  }

  /// Adds a point to the curve `tag`, as a `float`. Throws if the tag is empty or not UTF-8.
  void add_scalar(std::string_view tag, double value, Index step) {
    detail::events::write_scalar(file_, tag, value, step);
  }

  /// Adds a histogram of the finite elements of a tensor on any device. It throws as `add_scalar`
  /// does.
  template <concepts::Tensor X>
  void add_histogram(std::string_view tag, const X& values, Index step) {
    const auto copy = values.template to<Cpu>();
    detail::events::write_histogram(file_, tag,
                                    std::span{copy.data(), detail::to_size(copy.size())}, step);
  }

  /// Waits until the file is on the disk. TensorBoard sees each figure at once without this.
  void flush() { file_.sync(); }

 private:
  friend detail::BoardLog;

  explicit SummaryWriter(detail::LogFile file) : file_(std::move(file)) {}

  LAMINA_LAZY void start(const SummaryOptions& options) {
    detail::events::write_start(file_, options.purge_step);
  }

  detail::LogFile file_;
};

}  // namespace lamina::inline LAMINA_ISA
