// Implements the tokeniser's Unicode steps with the ICU library.
#include "unicode.hpp"

#include <unicode/locid.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>
#include <unicode/utext.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <stdexcept>

namespace example {

namespace {

void check(UErrorCode status) {
  if (status > U_ZERO_ERROR) throw std::runtime_error(std::string{"ICU: "} + u_errorName(status));
}

std::int32_t icu_size(std::size_t size) {
  if (size > INT32_MAX / 4) throw std::runtime_error("a text must be shorter than 512 MiB");
  return static_cast<std::int32_t>(size);
}

icu::UnicodeString to_icu(std::string_view bytes) {
  return icu::UnicodeString::fromUTF8({bytes.data(), icu_size(bytes.size())});
}

void append(std::u32string& characters, const icu::UnicodeString& text) {
  for (std::int32_t i = 0; i < text.length(); i = text.moveIndex32(i, 1)) {
    characters += static_cast<char32_t>(text.char32At(i));
  }
}

// A CharacterSet is written like a regular expression's [...], but with & and - for && and --.
class CharacterSet {
 public:
  explicit CharacterSet(std::string_view pattern) {
    UErrorCode status = U_ZERO_ERROR;
    set_.applyPattern(to_icu(pattern), status).freeze();
    check(status);
  }

  bool has(char32_t character) const { return set_.contains(static_cast<UChar32>(character)) != 0; }

 private:
  icu::UnicodeSet set_;
};

// Hugging Face's BERT steps use the categories of Unicode 8 and the decompositions of Unicode 9.
// Each set is limited to that version, and lists the characters whose category has changed since.
constexpr std::string_view bert_punctuation =
    R"([[\p{P}&&\p{Age=8.0}][!-/\:-@\[-`\{-~]\u166D\U000111C9])";
constexpr std::string_view bert_controls = R"([[[\p{Cc}\p{Cf}\p{Co}\uFFFD]&\p{Age=8.0}]-[\t\n\r]])";
constexpr std::string_view bert_accents =
    R"([[\p{Mn}&\p{Age=8.0}\u1734]-[\u1885\u1886\uA9BD\U000111C9]])";
constexpr std::string_view bert_decomposed = R"([\p{Age=9.0}])";
constexpr std::string_view bert_chinese =
    R"([\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF\U00020000-\U0002A6DF\U0002A700-\U0002B81F)"
    R"(\U0002B920-\U0002CEAF\U0002F800-\U0002FA1F])";

// Returns Unicode's normal form D. ICU's own function takes quadratic time to order a long run of
// combining marks, so this decomposes each character alone and then sorts the runs.
std::u32string decompose(std::u32string_view text) {
  static const CharacterSet known{bert_decomposed};
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* form = icu::Normalizer2::getNFDInstance(status);
  check(status);

  std::u32string result;
  icu::UnicodeString parts;
  for (const char32_t character : text) {
    if (known.has(character) &&
        form->getDecomposition(static_cast<UChar32>(character), parts) != 0) {
      append(result, parts);
    } else {
      result += character;
    }
  }

  const auto order = [](char32_t character) {
    return known.has(character) ? u_getCombiningClass(static_cast<UChar32>(character)) : 0;
  };
  for (auto first = result.begin(); first != result.end();) {
    const auto last = std::find_if(first, result.end(), [&](char32_t c) { return order(c) == 0; });
    // A multimap keeps marks of one class in their original order.
    std::multimap<int, char32_t> marks;
    for (auto mark = first; mark != last; ++mark) marks.emplace(order(*mark), *mark);
    std::transform(marks.begin(), marks.end(), first, [](const auto& mark) { return mark.second; });
    first = std::max(last, first + 1);
  }
  return result;
}

// Returns a Splitter that keeps each match of `expression`, and drops what lies between them.
Splitter matches_of(std::string_view expression) {
  UErrorCode compiled = U_ZERO_ERROR;
  const std::shared_ptr<const icu::RegexPattern> pattern{
      icu::RegexPattern::compile(to_icu(expression), 0, compiled)};
  check(compiled);
  return [pattern](std::string_view text, std::vector<std::string>& pieces) {
    UErrorCode status = U_ZERO_ERROR;
    const icu::LocalUTextPointer input{
        utext_openUTF8(nullptr, text.data(), icu_size(text.size()), &status)};
    const std::unique_ptr<icu::RegexMatcher> matcher{pattern->matcher(status)};
    check(status);
    // The default limit would refuse a word of a few megabytes.
    matcher->setStackLimit(0, status);
    matcher->reset(input.getAlias());
    while (matcher->find(status) != 0) {
      pieces.emplace_back(text.data() + matcher->start(status), text.data() + matcher->end(status));
    }
    check(status);
  };
}

}  // namespace

std::u32string from_utf8(std::string_view bytes) {
  std::u32string characters;
  append(characters, to_icu(bytes));
  return characters;
}

std::string to_utf8(std::u32string_view characters) {
  icu::UnicodeString text;
  for (const char32_t character : characters) text.append(static_cast<UChar32>(character));
  std::string bytes;
  return text.toUTF8String(bytes);
}

std::string repair_utf8(std::string_view bytes) {
  std::string repaired;
  return to_icu(bytes).toUTF8String(repaired);
}

std::size_t complete_utf8_size(std::string_view bytes) {
  std::size_t size = bytes.size();
  U8_TRUNCATE_IF_INCOMPLETE(bytes, 0, size);
  return size;
}

std::string BertNormalizer::operator()(std::string_view text) const {
  static const CharacterSet controls{bert_controls};
  static const CharacterSet spaces{R"([\p{White_Space}])"};
  static const CharacterSet chinese{bert_chinese};
  static const CharacterSet accents{bert_accents};

  std::u32string characters;
  for (const char32_t character : from_utf8(text)) {
    if (clean_text && controls.has(character)) continue;
    if (handle_chinese_chars && chinese.has(character)) {
      characters += {U' ', character, U' '};
    } else {
      characters += clean_text && spaces.has(character) ? U' ' : character;
    }
  }
  if (strip_accents) {
    characters = decompose(characters);
    std::erase_if(characters, [](char32_t character) { return accents.has(character); });
  }
  if (!lowercase) return to_utf8(characters);

  // Each character is converted alone, so a final sigma gets no special form.
  std::u32string lower;
  for (const char32_t character : characters) {
    append(lower,
           icu::UnicodeString{static_cast<UChar32>(character)}.toLower(icu::Locale::getRoot()));
  }
  return to_utf8(lower);
}

Splitter bert_splitter() {
  const std::string punctuation{bert_punctuation};
  return matches_of(punctuation + R"(|[^\s)" + punctuation + "]+");
}

Splitter digits_splitter(bool individual_digits) {
  return matches_of(individual_digits ? R"(\p{N}|\P{N}+)" : R"(\p{N}+|\P{N}+)");
}

Splitter byte_level_splitter(bool add_prefix_space, bool use_regex) {
  const Splitter split = matches_of(
      use_regex ? R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"
                : "(?s).+");
  return [=](std::string_view text, std::vector<std::string>& pieces) {
    const bool needs_space = add_prefix_space && !text.starts_with(' ');
    split(std::string(needs_space ? 1 : 0, ' ').append(text), pieces);
  };
}

}  // namespace example
