// How a trainer tells its own logs from those of other runs.
//
// Two runs can log the same numbers, so a log is tagged with the folder of the checkpoints of the
// call of fit that last wrote it. Two runs can also use that folder in turn, so the log's losses
// must agree with the checkpoint's too.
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

// A loss that a checkpoint holds, and that its run may have logged. A step of 0 means none.
struct KnownLoss {
  Index step = 0;
  double value = 0;
};

struct ResumePoint {
  std::filesystem::path checkpoints;
  KnownLoss batch{};
  // These are of the last epoch that ended.
  KnownLoss train{};
  KnownLoss validation{};
};

// What a trainer has done in all its calls of fit.
struct LogHistory {
  struct Log {
    std::filesystem::path file;
    std::uintmax_t bytes = 0;  // as the trainer left it
    std::string last_row{};
  };

  std::filesystem::path checkpoints{};   // of this call, which may have none
  std::optional<ResumePoint> resumed{};  // the last time that it did
  std::map<std::string, Log> logs{};     // that it has written since, by their resolved paths
};

// Whether a log has the losses of a ResumePoint. It is unknown if it has none of their steps.
enum class Agreement : std::uint8_t { unknown, same, different };

// Takes one more of the losses into account.
constexpr void add_evidence(Agreement& agreement, bool is_same) {
  if (agreement != Agreement::different)
    agreement = is_same ? Agreement::same : Agreement::different;
}

LAMINA_LAZY std::filesystem::path resolved(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(folder / ".", ignored),
                                           ignored);
}

inline constexpr std::string_view tag_without_checkpoints = "00000000";

// It comes from the relative path, so that the folders can be moved together.
LAMINA_LAZY std::string tag_for(const std::filesystem::path& checkpoints,
                                const std::filesystem::path& log_folder) {
  if (checkpoints.empty()) return std::string{tag_without_checkpoints};
  const std::filesystem::path from = resolved(checkpoints);
  const std::filesystem::path relative = from.lexically_relative(resolved(log_folder));
  const std::u8string name = ((relative.empty() ? from : relative) / "").generic_u8string();
  return checksum_text(crc32c(name.data(), name.size()));
}

// What a resumed run does with the log that it finds.
struct LogChoice {
  bool is_own = false;  // so it is continued where it is, and not moved aside
  // Otherwise, the log that the new one starts as a copy of. It is empty if there is none.
  std::filesystem::path source{};
};

// `tag` is that of `log`, or empty if it has none. The logs that were moved aside are the numbered
// forms of `aside`, and `log` is to be the next, unless it is the run's own.
LAMINA_LAZY LogChoice choose_log(const std::filesystem::path& log, std::string_view tag,
                                 std::string_view own_tag, const std::filesystem::path& aside,
                                 const ResumePoint& point,
                                 Agreement (*agreement_of)(const std::filesystem::path&,
                                                           const ResumePoint&)) {
  const Agreement found = agreement_of(log, point);
  // Until an epoch ends, a log with a long period may have nothing to compare.
  const bool fits =
      found == Agreement::same || (found == Agreement::unknown && point.train.step == 0);
  if (fits && tag == own_tag) return {.is_own = true};
  const int next = free_number(aside);
  for (int number = next - 1; number > 0; --number) {
    const std::filesystem::path older = numbered(aside, number);
    if (agreement_of(older, point) == Agreement::same) return {.source = older};
  }
  // A log with no tag is from a release that wrote none, or was copied without it.
  if (fits && tag.empty()) return {.is_own = true};
  return {.source = found == Agreement::same ? numbered(aside, next) : std::filesystem::path{}};
}

}  // namespace lamina::inline LAMINA_ISA::detail
