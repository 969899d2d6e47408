// Defines `SummaryWriter`, which logs a program's own scalars and histograms for TensorBoard, like
// the class of that name in PyTorch. The `TensorBoard` callback writes through it too.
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
class TensorBoardState;
}  // namespace detail

/// Holds the options of a `SummaryWriter`.
struct SummaryOptions {
  /// Set this when a run resumes. TensorBoard then hides what the folder's older files hold for
  /// this step and later ones.
  std::optional<Index> purge_step{};
};

/// Writes scalars and histograms for TensorBoard to a new file. Writers that are open at the same
/// time each need a folder of their own. Every function throws if the file cannot be written.
class SummaryWriter {
 public:
  /// Creates a new event file in `directory`, and the folder itself if it is missing.
  LAMINA_LAZY explicit SummaryWriter(const std::filesystem::path& directory,
                                     const SummaryOptions& options = {})
      : file_(detail::events::create_file_in(directory)) {
    start(options);
  }

  /// Adds a point to the curve `tag`, as a `float`. Throws if the tag is empty or not UTF-8.
  void add_scalar(std::string_view tag, double value, Index step) {
    detail::events::write_scalar(file_, tag, value, step);
  }

  /// Adds a histogram of the finite elements of a tensor on any device. Throws if the tag is empty
  /// or not UTF-8.
  template <concepts::Tensor X>
  void add_histogram(std::string_view tag, const X& values, Index step) {
    const auto copy = values.template to<Cpu>();
    detail::events::write_histogram(file_, tag,
                                    std::span{copy.data(), detail::to_size(copy.size())}, step);
  }

  /// Waits until the file is on the disk. TensorBoard sees each value at once even without this.
  void flush() { file_.sync(); }

 private:
  friend detail::TensorBoardState;

  // The `TensorBoard` callback opens its own file, and calls `start` only if that file is new.
  explicit SummaryWriter(detail::LogFile file) : file_(std::move(file)) {}

  LAMINA_LAZY void start(const SummaryOptions& options) {
    detail::events::write_start(file_, options.purge_step);
  }

  detail::LogFile file_;
};

}  // namespace lamina::inline LAMINA_ISA
