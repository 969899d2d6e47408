// The text of a CSV file, as RFC 4180 quotes it. No locale affects it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/platform/from_chars.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline std::string_view without_spaces(std::string_view cell) {
  cell.remove_prefix((std::min)(cell.find_first_not_of(" \t"), cell.size()));
  return cell.substr(0, cell.find_last_not_of(" \t") + 1);
}

// Returns whether a cell holds just one number, of those that the type has. Spaces around it and a
// plus sign are allowed.
template <class Number>
bool parse_cell(std::string_view cell, Number& number) {
  cell = without_spaces(cell);
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  const char* end = cell.data() + cell.size();
  const auto [stop, error] = read_number(cell.data(), end, number);
  return error == std::errc{} && stop == end;
}

// Splits text, which must outlive it, into records. It takes LF, CRLF or CR for the end of a line.
// A space as the separator stands for any run of spaces and tabs. Every error names the file and
// the line.
class CsvReader {
 public:
  CsvReader(std::string_view contents, std::string name, char separator = ',')
      : rest_(contents), name_(std::move(name)), separator_(separator) {}

  // Returns false at the end. An empty line has one cell. The cells' memory is used again.
  LAMINA_LAZY bool next(std::vector<std::string>& cells) {
    if (rest_.empty()) return false;
    line_ = lines_ended_ + 1;
    record_ = rest_;
    if (separator_ == ' ') take_spaces();
    std::size_t count = 0;
    do {
      if (count == cells.size()) cells.emplace_back();
      read_cell(cells[count++]);
    } while (separator_ == ' ' ? take_spaces() : take(separator_));
    cells.resize(count);
    record_.remove_suffix(rest_.size());
    skip_line();
    return true;
  }

  // Moves past the end of the line, whatever quotes it has. Returns false at the end of the text.
  bool skip_line() {
    rest_.remove_prefix((std::min)(rest_.find_first_of("\r\n"), rest_.size()));
    take('\r');
    take('\n');
    ++lines_ended_;
    return !rest_.empty();
  }

  // The last record as the file has it, and the line where it began, from 1.
  std::string_view record() const { return record_; }
  std::size_t line() const { return line_; }
  const std::string& name() const { return name_; }
  char separator() const { return separator_; }

  LAMINA_LAZY [[noreturn]] void refuse(std::string_view cause) const {
    fail(name_, ", line ", line_, ": ", cause);
  }

 private:
  bool take(char character) {
    const bool found = rest_.starts_with(character);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  // Returns whether a cell follows them.
  bool take_spaces() {
    rest_.remove_prefix((std::min)(rest_.find_first_not_of(" \t"), rest_.size()));
    return !rest_.empty() && rest_.front() != '\n' && rest_.front() != '\r';
  }

  std::string_view take_unquoted() {
    std::size_t size = 0;
    for (const char character : rest_) {
      if (character == separator_ || character == '\n' || character == '\r') break;
      if (character == '\t' && separator_ == ' ') break;
      ++size;
    }
    const std::string_view plain = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return plain;
  }

  // A quote is special only at the start of a cell, or after spaces there. Where spaces part
  // cells, the words of a comment are not cells.
  LAMINA_LAZY void read_cell(std::string& cell) {
    const std::string_view from_start = rest_;
    cell = take_unquoted();
    if (!without_spaces(cell).starts_with('"') || (separator_ == ' ' && record_[0] == '#')) return;
    rest_ = from_start.substr(cell.find('"') + 1);
    cell.clear();
    while (!take('"') || rest_.starts_with('"')) {
      if (rest_.empty()) refuse("a quote is never closed");
      cell += rest_.front();
      if (rest_.front() == '\n' || (rest_.front() == '\r' && !rest_.starts_with("\r\n"))) {
        ++lines_ended_;
      }
      rest_.remove_prefix(1);
    }
    if (!without_spaces(take_unquoted()).empty()) {
      refuse(text("a closing quote is followed by something other than '", separator_, '\''));
    }
  }

  std::string_view rest_;
  std::string_view record_;
  std::string name_;
  char separator_;
  std::size_t line_ = 1;
  std::size_t lines_ended_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
