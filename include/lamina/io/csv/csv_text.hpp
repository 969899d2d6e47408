// Implements the tokenizer of the CSV reader. It splits text into records and cells, with quoting
// as in RFC 4180, and guesses nothing. A record is one line, unless a quoted cell contains line
// breaks. The results do not depend on the locale.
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

// Parses a cell that holds exactly one number of the type `Number`, and returns whether it did.
// Spaces around the number and a plus sign are allowed.
template <class Number>
bool parse_cell(std::string_view cell, Number& number) {
  cell = without_spaces(cell);
  if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
  const char* end = cell.data() + cell.size();
  const auto [stop, error] = read_number(cell.data(), end, number);
  return error == std::errc{} && stop == end;
}

// Reads records from text, which must outlive the reader. A line may end with LF, CRLF or CR. If
// the separator is a space, it stands for any run of spaces and tabs. Every error names the file
// and the line.
class CsvReader {
 public:
  CsvReader(std::string_view contents, std::string name, char separator = ',')
      : rest_(contents), name_(std::move(name)), separator_(separator) {}

  // Reads the next record into `cells`, reusing their memory. An empty line gives one empty cell.
  // Returns false at the end of the text.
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

  // Moves past the end of the current line, ignoring any quotes. Returns false if no text is left.
  bool skip_line() {
    rest_.remove_prefix((std::min)(rest_.find_first_of("\r\n"), rest_.size()));
    take('\r');
    take('\n');
    ++lines_ended_;
    return !rest_.empty();
  }

  // Returns the last record that was read, exactly as the file has it.
  std::string_view record() const { return record_; }
  // Returns the line on which the last record began, counted from 1.
  std::size_t line() const { return line_; }
  const std::string& name() const { return name_; }
  char separator() const { return separator_; }

  // Throws an Error that names the file and the line of the last record.
  LAMINA_LAZY [[noreturn]] void refuse(std::string_view cause) const {
    fail(name_, ", line ", line_, ": ", cause);
  }

 private:
  bool take(char character) {
    const bool found = rest_.starts_with(character);
    if (found) rest_.remove_prefix(1);
    return found;
  }

  // Skips spaces and tabs, and returns whether another cell follows them on this line.
  bool take_spaces() {
    rest_.remove_prefix((std::min)(rest_.find_first_not_of(" \t"), rest_.size()));
    return !rest_.empty() && rest_.front() != '\n' && rest_.front() != '\r';
  }

  // Consumes and returns the text up to the next separator or line break.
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

  // Reads one cell. A quote is special only as the cell's first character other than spaces, so `5"
  // disk` needs no escaping. If spaces are the separator, quotes in a line that starts with '#' are
  // not special either, since the words of a comment are not cells.
  LAMINA_LAZY void read_cell(std::string& cell) {
    const std::string_view from_start = rest_;
    cell = take_unquoted();
    if (!without_spaces(cell).starts_with('"') || (separator_ == ' ' && record_[0] == '#')) return;
    rest_ = from_start.substr(cell.find('"') + 1);
    cell.clear();
    // Inside quotes, two quotes in a row stand for one, and a single quote ends the cell.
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
