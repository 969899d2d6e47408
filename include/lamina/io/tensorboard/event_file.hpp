// Writes TensorBoard's event files without the protobuf library. A file is a sequence of records,
// each of which holds one `Event` protocol buffer. The field numbers here are those of TensorFlow's
// event.proto and summary.proto.
#pragma once

#include <algorithm>
#include <bit>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lamina/core/shape.hpp"
#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/file/log_file.hpp"
#include "lamina/io/file/utf8.hpp"
#include "lamina/io/tensorboard/histogram.hpp"

namespace lamina::inline LAMINA_ISA::detail::events {

// Returns the bytes of `count` values as they are in memory, which is little-endian.
template <class T>
std::string_view raw(const T* values, std::size_t count = 1) {
  return {reinterpret_cast<const char*>(values), sizeof(T) * count};
}

// Builds an encoded protocol buffer. Each public function appends a field with the given number.
class Message {
 public:
  Message& integer(unsigned field, Index value) {
    return key(field, 0).varint(static_cast<std::uint64_t>(value));
  }
  Message& real(unsigned field, double value) { return key(field, 1).put(raw(&value)); }
  Message& real(unsigned field, float value) { return key(field, 5).put(raw(&value)); }
  Message& string(unsigned field, std::string_view value) {
    return key(field, 2).varint(value.size()).put(value);
  }
  Message& reals(unsigned field, std::span<const double> values) {
    return string(field, raw(values.data(), values.size()));
  }
  Message& message(unsigned field, const Message& value) { return string(field, value.bytes_); }

  const std::string& bytes() const { return bytes_; }

 private:
  // Appends the start of a field. The wire type is 0 for a variable-length integer, 1 for 64 bits,
  // 2 for bytes preceded by their length, and 5 for 32 bits.
  Message& key(unsigned field, unsigned wire_type) { return varint(field << 3U | wire_type); }
  Message& varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) bytes_ += static_cast<char>(value | 0x80U);
    bytes_ += static_cast<char>(value);
    return *this;
  }
  Message& put(std::string_view more) {
    bytes_ += more;
    return *this;
  }

  std::string bytes_;
};

// Returns the checksum that the TFRecord format uses, which is a rotated and offset CRC-32C.
LAMINA_LAZY std::uint32_t masked_crc(std::string_view bytes) {
  return std::rotr(crc32c(bytes.data(), bytes.size()), 15) + 0xA282EAD8U;
}

// Frames a payload as a record: its length, the length's checksum, the payload, and its checksum.
LAMINA_LAZY std::string record_of(std::string_view payload) {
  const std::uint64_t length = payload.size();
  const std::uint32_t length_crc = masked_crc(raw(&length));
  const std::uint32_t payload_crc = masked_crc(payload);
  return text(raw(&length), raw(&length_crc), payload, raw(&payload_crc));
}

LAMINA_LAZY double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Starts an Event with the time (field 1) and the step (field 2). The caller adds its content.
LAMINA_LAZY Message event_at(Index step) { return Message{}.real(1, wall_time()).integer(2, step); }

// Starts a Summary.Value with its tag (field 1). The caller adds its content. Throws if the tag is
// empty or not UTF-8, since one such tag would stop TensorBoard from reading the file.
LAMINA_LAZY Message value_named(std::string_view tag) {
  if (tag.empty()) fail("a tag for TensorBoard cannot be empty");
  if (!is_utf8(tag)) fail("a tag for TensorBoard must be UTF-8, and ", in_quotes(tag), " is not");
  return Message{}.string(1, tag);
}

// Encodes a histogram as a HistogramProto.
LAMINA_LAZY Message message_of(const Histogram& histogram) {
  return Message{}
      .real(1, histogram.range.low)
      .real(2, histogram.range.high)
      .real(3, histogram.count)
      .real(4, histogram.sum)
      .real(5, histogram.sum_of_squares)
      .reals(6, histogram.right_edges)
      .reals(7, histogram.counts);
}

LAMINA_LAZY void write_event(LogFile& file, const Message& event) {
  file.add(record_of(event.bytes()));
}

// Writes the two events that start a file: its version (field 3 of Event), and a SessionLog (field
// 7) with the status START. That one makes TensorBoard hide what older files hold for `purge_step`
// and later steps. TensorBoard purges nothing at a folder's first START, so every file has one.
LAMINA_LAZY void write_start(LogFile& file, std::optional<Index> purge_step) {
  write_event(file, event_at(0).string(3, "brain.Event:2"));
  const Index step = purge_step.value_or((std::numeric_limits<Index>::max)());
  write_event(file, event_at(step).message(7, Message{}.integer(1, 1)));
}

// Writes an Event whose Summary (field 5) has this one Summary.Value (field 1).
LAMINA_LAZY void write_summary(LogFile& file, const Message& value, Index step) {
  write_event(file, event_at(step).message(5, Message{}.message(1, value)));
}

// A scalar is field 2 of Summary.Value.
LAMINA_LAZY void write_scalar(LogFile& file, std::string_view tag, double value, Index step) {
  write_summary(file, value_named(tag).real(2, static_cast<float>(value)), step);
}

// A histogram is field 5 of Summary.Value.
template <concepts::Element T>
void write_histogram(LogFile& file, std::string_view tag, std::span<const T> values, Index step) {
  write_summary(file, value_named(tag).message(5, message_of(histogram_of(values))), step);
}

inline constexpr std::string_view file_prefix = "events.out.tfevents.";

// Returns the event files of a folder sorted by name, which is the order that TensorBoard reads
// them in.
LAMINA_LAZY std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry{folder, error}, end; !error && entry != end;
       entry.increment(error)) {
    if (path_text(entry->path().filename()).starts_with(file_prefix)) files.push_back(*entry);
  }
  if (error) fail(path_text(folder), ": cannot list the folder: ", error.message());
  std::sort(files.begin(), files.end());
  return files;
}

// Creates an empty event file, and the folder if it is missing, and returns the file's path. The
// time in its name is later than that of every other file there, so that it sorts last even if
// another was created in the same second or by a machine whose clock is ahead.
LAMINA_LAZY std::filesystem::path create_file_in(const std::filesystem::path& folder,
                                                 std::string_view suffix = {}) {
  constexpr std::size_t digits = 10;
  if (folder.empty()) fail("a log for TensorBoard needs a directory");
  make_folder(folder);
  auto seconds = (std::max)(static_cast<std::int64_t>(wall_time()), std::int64_t{1'000'000'000});
  for (const std::filesystem::path& file : files_in(folder)) {
    const std::string time = path_text(file.filename()).substr(file_prefix.size(), digits);
    std::int64_t other = 0;
    std::from_chars(time.data(), time.data() + time.size(), other);
    seconds = (std::max)(seconds, other + 1);
  }

  std::string host = host_name();
  std::replace(host.begin(), host.end(), '/', '_');
  for (int counter = 0;; ++counter) {
    std::filesystem::path path =
        folder / text(file_prefix, seconds, '.', host, '.', os_process_id(), '.', counter, suffix);
    if (create_like(path, {})) return path;
    const bool taken = errno == EEXIST;
    const std::string cause = system_cause();
    if (!taken) fail(path_text(path), ": cannot write it: ", cause);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail::events
