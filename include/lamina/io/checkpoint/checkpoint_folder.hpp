// Manages the folder of a training run's checkpoints: it finds the newest one that is intact, adds
// new ones, and deletes old ones. Each is a safetensors file that holds a `Record` (tensors, and
// notes of text as the metadata). It is named after its step, as in step-000001200.safetensors, or
// is best.safetensors for the best epoch.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lamina/io/checkpoint/record.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/safetensors/safetensors_reader.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr int checkpoint_version = 2;
// This metadata key marks a file as a checkpoint, and its value is the version. It sorts before the
// other notes, so it comes near the start of the file, where `is_checkpoint_file` looks for it.
inline constexpr std::string_view checkpoint_key = "lamina_checkpoint";

// Represents the folder. A run calls `open` and `read_newest` at its start, and then `write` and
// `prune` at each save. Some other file that happens to have a checkpoint's name is not
// overwritten or deleted.
class CheckpointFolder {
  using Path = std::filesystem::path;
  static constexpr std::string_view extension = ".safetensors";

 public:
  // Pass this in place of a step to mean best.safetensors.
  static constexpr Index best = -1;

  LAMINA_LAZY explicit CheckpointFolder(Path folder) : folder_(std::move(folder)) {}

  LAMINA_LAZY Path file_of(Index step) const {
    const std::string digits = text(step);
    const std::string zeros(9 - (std::min)(digits.size(), std::size_t{9}), '0');
    return folder_ /
           (step == best ? text("best", extension) : text("step-", zeros, digits, extension));
  }

  // Creates the folder, and removes the temporary files of saves that were killed. Throws if the
  // folder cannot be written, so that a run fails before it trains. Throws before it changes
  // anything if any checkpoint there is from a later release. `with_best` says whether the run will
  // write best.safetensors.
  LAMINA_LAZY void open(bool with_best) const;

  // Reads the newest intact checkpoint into `record`, with a warning for each damaged one that it
  // skips. Returns the file's path, or an empty path if there is no checkpoint. Throws if there are
  // checkpoints, but none is intact.
  LAMINA_LAZY Path read_newest(Record& record);

  // Saves `record` as the checkpoint of `step`. If a damaged checkpoint or some other file has that
  // name, it is first renamed to end in ".damaged".
  LAMINA_LAZY void write(Index step, Record& record);

  // Deletes the oldest checkpoints until at most `count` remain and, unless `bytes` is 0, they take
  // at most that many bytes. The newest one and best.safetensors always stay.
  LAMINA_LAZY void prune(Index count, std::uintmax_t bytes);

 private:
  struct SavedFile {
    Index step = 0;
    std::uintmax_t bytes = 0;
  };

  // Fills `prunable_` with the checkpoints up to the one that the run resumes from.
  LAMINA_LAZY void find_prunable(Index newest) {
    const std::vector<Index> all = steps();
    for (auto step = all.rbegin(); step != all.rend() && *step <= newest; ++step) {
      if (*step != best && is_checkpoint_file(file_of(*step))) add_prunable(*step);
    }
  }

  // Appends a checkpoint to `prunable_`, or updates the last entry if that has the same step. A
  // step is saved twice if a signal causes a save, and the epoch then ends with no further step.
  LAMINA_LAZY void add_prunable(Index step) {
    if (!prunable_.empty() && prunable_.back().step == step) {
      prunable_bytes_ -= prunable_.back().bytes;
      prunable_.pop_back();
    }
    std::error_code error;
    const std::uintmax_t bytes = std::filesystem::file_size(file_of(step), error);
    prunable_.push_back({.step = step, .bytes = error ? 0 : bytes});
    prunable_bytes_ += prunable_.back().bytes;
  }

  // Throws if a file is from a later release. This needs only the metadata at the start of the
  // header, since a later release may lay out the rest differently.
  LAMINA_LAZY static void check_versions(const Path& path) {
    Metadata metadata;
    try {
      InputFile file{path};
      std::uint64_t length = 0;
      file.read(&length, sizeof(length));
      std::string header(
          static_cast<std::size_t>((std::min)({length, file.size(), max_header_bytes})), ' ');
      header.resize(file.read_up_to(header.data(), header.size()));
      JsonReader<> json{header};
      json.read_object([&](const std::string& name) {
        if (name == "__metadata__") {
          json.read_object([&](const std::string& key) { metadata[key] = json.read_string(); });
        } else {
          json.skip_value();
        }
      });
    } catch (const Error&) {
      // Damage is reported later, and only if the run needs this file.
      if (metadata.empty()) return;
    }
    const auto check = [&](std::string_view key, std::string_view what, Index known) {
      const Index version = version_in(metadata, key);
      if (version <= known) return;
      fail(path_text(path), ": ", what, version, ", but this Lamina reads only up to version ",
           known, ". Resume with a newer Lamina");
    };
    check("lamina_format", "its format version is ", format_version);
    check(checkpoint_key, "it is a checkpoint of version ", checkpoint_version);
  }

  // Returns the version under `key`, or 0 if the key is absent or its value is not a number.
  LAMINA_LAZY static Index version_in(const Metadata& metadata, std::string_view key) {
    Index version = 0;
    if (const auto found = metadata.find(text(key)); found != metadata.end()) {
      std::from_chars(found->second.data(), found->second.data() + found->second.size(), version);
    }
    return version;
  }

  // Returns the name of every file in the folder.
  LAMINA_LAZY std::vector<std::string> names() const {
    std::vector<std::string> found;
    std::error_code error;
    for (std::filesystem::directory_iterator entry{folder_, error}, end; !error && entry != end;
         entry.increment(error)) {
      found.push_back(path_text(entry->path().filename()));
    }
    if (error) fail(path_text(folder_), ": cannot list the folder: ", error.message());
    return found;
  }

  // Returns the step whose checkpoint has exactly this file name, if there is one.
  LAMINA_LAZY std::optional<Index> step_of(std::string_view name) const {
    Index step = best;
    if (name.starts_with("step-"))
      std::from_chars(name.data() + 5, name.data() + name.size(), step);
    if (step < best || file_of(step).filename().string() != name) return {};
    return step;
  }

  // Returns the steps that have a file, from the newest to the oldest, and then `best` if it has
  // one.
  LAMINA_LAZY std::vector<Index> steps() const {
    std::vector<Index> found;
    for (const std::string& name : names()) {
      if (const std::optional<Index> step = step_of(name)) found.push_back(*step);
    }
    std::sort(found.rbegin(), found.rend());
    return found;
  }

  // Returns whether the first bytes of a file contain `checkpoint_key`. It does not check for
  // damage.
  LAMINA_LAZY static bool is_checkpoint_file(const Path& file) {
    std::string start(160, ' ');
    const FileHandle handle = open_for_reading(file);
    return handle && std::fread(start.data(), 1, start.size(), handle.get()) == start.size() &&
           start.find(text('"', checkpoint_key, '"')) != std::string::npos;
  }

  LAMINA_LAZY static Record read(const Path& path) {
    const SafeTensorsReader file{path};
    if (version_in(file.metadata(), checkpoint_key) < 1 ||
        !has_version_or_checksum(file.metadata())) {
      fail(file.name(), ": it is not a checkpoint");
    }
    Record record{.notes = file.metadata(), .tensors = {}};
    for (const auto& [name, stored] : file.tensors()) {
      NamedTensor& tensor = record.tensors.emplace_back(NamedTensor{
          .name = name, .shape = {stored.shape.begin(), stored.shape.end()}, .values = {}});
      for (const DType type : {DType::f64, DType::i64}) {
        if (stored.dtype == stored_type(type).name) tensor.type = type;
      }
      if (stored.dtype != stored_type(tensor.type).name)
        fail(file.name(), ": it is not a checkpoint");
      tensor.values = Storage<Cpu>{to_size(stored.bytes.size())};
      file.read(name, tensor.type, tensor.values.data());
    }
    return record;
  }

  Path folder_;
  // These are the steps whose files `read_newest` could not read.
  std::vector<Index> unreadable_steps_;
  // These are the files that `prune` may delete, oldest first. Keeping this list spares each save
  // from examining the whole folder.
  std::vector<SavedFile> prunable_;
  std::uintmax_t prunable_bytes_ = 0;
};

LAMINA_LAZY void CheckpointFolder::open(bool with_best) const {
  make_folder(folder_);
  for (const Index step : steps()) check_versions(file_of(step));
  std::error_code error;
  for (const std::string& name : names()) {
    const std::size_t end = name.rfind(extension);
    if (name.starts_with('.') && name.ends_with(".tmp") && end != std::string::npos &&
        step_of(std::string_view{name}.substr(1, end + extension.size() - 1))) {
      std::filesystem::remove(folder_ / name, error);
    }
  }
  if (with_best && std::filesystem::exists(file_of(best), error) &&
      !is_checkpoint_file(file_of(best))) {
    fail(path_text(file_of(best)), ": it is not a checkpoint. Move it, or set keep_best = false");
  }
  // Creating a temporary file, which is never committed, proves that the folder can be written.
  const AtomicFile trial{file_of(0)};
}

LAMINA_LAZY std::filesystem::path CheckpointFolder::read_newest(Record& record) {
  for (const Index step : steps()) {
    if (step == best && !is_checkpoint_file(file_of(best))) continue;
    try {
      record = read(file_of(step));
    } catch (const Error& error) {
      std::fputs(text("Lamina: passing over a checkpoint: ", error.what(), '\n').c_str(), stderr);
      unreadable_steps_.push_back(step);
      continue;
    }
    find_prunable(step);
    return file_of(step);
  }
  if (unreadable_steps_.empty()) return {};
  fail(path_text(folder_), ": none of its checkpoints can be read. Move them away to start afresh");
}

LAMINA_LAZY void CheckpointFolder::write(Index step, Record& record) {
  const Path file = file_of(step);
  std::error_code error;
  const bool foreign = std::filesystem::exists(file, error) && !is_checkpoint_file(file);
  if (std::erase(unreadable_steps_, step) > 0 || foreign) {
    Path aside = file;
    while (std::filesystem::exists(aside, error)) aside += ".damaged";
    std::filesystem::rename(file, aside, error);
  }
  record.notes[text(checkpoint_key)] = text(checkpoint_version);
  write_safetensors(file, record.tensors, record.notes);
  if (step != best) add_prunable(step);
}

LAMINA_LAZY void CheckpointFolder::prune(Index count, std::uintmax_t bytes) {
  const auto is_over = [&] {
    return std::ssize(prunable_) > count || (bytes > 0 && prunable_bytes_ > bytes);
  };
  for (; prunable_.size() > 1 && is_over(); prunable_.erase(prunable_.begin())) {
    const Path file = file_of(prunable_.front().step);
    std::error_code error;
    if (is_checkpoint_file(file)) std::filesystem::remove(file, error);
    prunable_bytes_ -= prunable_.front().bytes;
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
