// Defines the append-only file under the CSV and TensorBoard logs.
#pragma once

#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/logging.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Appends whole records to a file. Each record is flushed to the operating system at once, so
// another program can follow the log, and killing this process can leave only the last record
// incomplete. Every error names the file.
class LogFile {
 public:
  LAMINA_LAZY explicit LogFile(const std::filesystem::path& path)
      : name_(path_text(path)), file_(open_for_appending(path)) {
    if (!file_) refuse();
  }

  LAMINA_LAZY void add(std::string_view record) {
    const bool taken = std::fwrite(record.data(), 1, record.size(), file()) == record.size();
    if (!taken || std::fflush(file()) != 0) refuse();
  }

  // Waits until the records are on the disk.
  LAMINA_LAZY void sync() {
    if (!sync_file(file())) refuse();
  }

 private:
  std::FILE* file() const {
    if (!file_) fail(name_, ": cannot write it, since an earlier write failed");
    return file_.get();
  }

  // Closes the file and throws. A failed write may leave an incomplete record, which no reader
  // would get past, so nothing may be written after it.
  LAMINA_LAZY [[noreturn]] void refuse() {
    const std::string cause = system_cause();
    file_.reset();
    fail(name_, ": cannot write it: ", cause);
  }

  std::string name_;
  FileHandle file_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
