#pragma once

#include <filesystem>
#include <limits>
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
    add(detail::events::value_named(tag).real(2, static_cast<float>(value)), step);
  }

  /// Adds a histogram of the finite elements of a tensor on any device. It throws as `add_scalar`
  /// does.
  template <concepts::Tensor X>
  void add_histogram(std::string_view tag, const X& values, Index step) {
    const auto copy = values.template to<Cpu>();
    const detail::Histogram histogram =
        detail::histogram_of(std::span{copy.data(), detail::to_size(copy.size())});
    add(detail::events::value_named(tag).message(5, detail::events::message_of(histogram)), step);
  }

  /// Waits until the file is on the disk. TensorBoard sees each figure at once without this.
  void flush() { file_.sync(); }

 private:
  friend detail::BoardLog;
  using Message = detail::events::Message;

  explicit SummaryWriter(detail::LogFile file) : file_(std::move(file)) {}

  LAMINA_LAZY void start(const SummaryOptions& options) {
    write(detail::events::event_at(0).string(3, "brain.Event:2"));
    // TensorBoard purges nothing at a folder's first START, so every file has one.
    const Index purge_step = options.purge_step.value_or((std::numeric_limits<Index>::max)());
    write(detail::events::event_at(purge_step).message(7, Message{}.integer(1, 1)));
  }

  void add(const Message& value, Index step) {
    write(detail::events::event_at(step).message(5, Message{}.message(1, value)));
  }
  void write(const Message& event) { file_.add(detail::events::record_of(event.bytes())); }

  detail::LogFile file_;
};

}  // namespace lamina::inline LAMINA_ISA
