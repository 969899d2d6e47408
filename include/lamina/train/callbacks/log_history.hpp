// Decides whether an existing log belongs to the run that is about to write to it. `CsvLog` and
// `TensorBoard` share this code. A run that resumes from a checkpoint should continue its own log,
// but must never truncate or extend another run's, which it moves aside instead.
//
// There are two tests, since neither is enough alone:
// - Two runs can log the same numbers. Each log therefore has a "tag", which identifies the
//   checkpoint folder of the call of `fit` that last wrote to it.
// - Two runs can use the same checkpoint folder, one after the other. The losses in the log must
//   therefore also agree with those in the checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/io/file/crc32c.hpp"
#include "lamina/io/file/numbered_path.hpp"
#include "lamina/io/safetensors/checksum.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A loss that a checkpoint holds, with the step at which its run may have logged it. A step of 0
// means that there is no such loss.
struct KnownLoss {
  Index step = 0;
  double value = 0;
};

// Describes the checkpoint from which a run has resumed.
struct ResumePoint {
  // This is the folder of the checkpoints.
  std::filesystem::path checkpoints;
  // This is the loss of the last batch before the checkpoint.
  KnownLoss batch{};
  // These are the training and validation losses of the last epoch that ended.
  KnownLoss train{};
  KnownLoss validation{};
};

// What a trainer remembers about its logs from one call of `fit` to the next, so that a later call
// can append to them.
struct LogHistory {
  // Describes a log as the trainer left it, so that a change by anyone else is noticed. Only
  // `TensorBoard` sets `file`, and only `CsvLog` sets `last_row`.
  struct Log {
    std::filesystem::path file;
    std::uintmax_t bytes = 0;
    std::string last_row{};
  };

  // This is the checkpoint folder of the current call of `fit`. It is empty if that call has no
  // `Checkpoint`.
  std::filesystem::path checkpoints{};
  // This is where the trainer last resumed, if it ever has.
  std::optional<ResumePoint> resumed{};
  // These are the logs that the trainer has written since it last resumed, by their resolved paths.
  std::map<std::string, Log> logs{};
};

// Says whether a log has the same losses as a `ResumePoint`. The answer is `unknown` if the log has
// no loss for any of those steps.
enum class Agreement : std::uint8_t { unknown, same, different };

// Updates `agreement` with the comparison of one more loss. A single mismatch is final.
constexpr void add_evidence(Agreement& agreement, bool is_same) {
  if (agreement != Agreement::different)
    agreement = is_same ? Agreement::same : Agreement::different;
}

// Returns a folder's absolute path with symbolic links resolved. The folder need not exist.
inline std::filesystem::path resolved(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(folder / ".", ignored),
                                           ignored);
}

inline constexpr std::string_view tag_without_checkpoints = "00000000";

// Returns the tag for a log in `log_folder`, which is a checksum of the path from there to the
// checkpoint folder. The path is relative so that the two folders can be moved together.
inline std::string tag_for(const std::filesystem::path& checkpoints,
                           const std::filesystem::path& log_folder) {
  if (checkpoints.empty()) return std::string{tag_without_checkpoints};
  const std::filesystem::path from = resolved(checkpoints);
  const std::filesystem::path relative = from.lexically_relative(resolved(log_folder));
  const std::u8string name = ((relative.empty() ? from : relative) / "").generic_u8string();
  return checksum_text(crc32c(name.data(), name.size()));
}

// What a resumed run does with the log that it finds.
struct LogChoice {
  // This is true if the log is the run's own, so that it is continued in place and not moved aside.
  bool is_own = false;
  // If the log is not the run's own, this is the path of a log to copy as the start of the new one.
  // If the path is empty, the new log starts with no entries.
  std::filesystem::path source{};
};

// Decides what a resumed run does with the file or folder `log`, and changes nothing on disk. `tag`
// is the log's tag, or empty if it has none, and `own_tag` is the tag that this run's log would
// have. `agreement_of` compares a log's losses with the checkpoint's.
//
// Logs that were moved aside have numbered forms of `base_path`, such as log.1.csv. Unless the
// result is `is_own`, the caller must move `log` to the next free number, to which `source` may
// refer.
inline LogChoice choose_log(const std::filesystem::path& log, std::string_view tag,
                            std::string_view own_tag, const std::filesystem::path& base_path,
                            const ResumePoint& resume_point,
                            Agreement (*agreement_of)(const std::filesystem::path&,
                                                      const ResumePoint&)) {
  const Agreement agreement = agreement_of(log, resume_point);
  // Before the first epoch ends, a log that is written only every so many steps may have no loss to
  // compare.
  const bool losses_fit = agreement == Agreement::same ||
                          (agreement == Agreement::unknown && resume_point.train.step == 0);
  if (losses_fit && tag == own_tag) return {.is_own = true};
  // Another run may have moved this run's log aside, so those logs are searched, newest first.
  const int next = free_number(base_path);
  for (int number = next - 1; number > 0; --number) {
    const std::filesystem::path older = numbered(base_path, number);
    if (agreement_of(older, resume_point) == Agreement::same) return {.source = older};
  }
  // A log without a tag was written by a release that had no tags, or was copied without its tag.
  if (losses_fit && tag.empty()) return {.is_own = true};
  // A log with the right losses but another tag may be another run's, so it is copied and not
  // truncated.
  return {.source =
              agreement == Agreement::same ? numbered(base_path, next) : std::filesystem::path{}};
}

}  // namespace lamina::inline LAMINA_ISA::detail
