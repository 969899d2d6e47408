// Implements WordPiece and byte-level BPE.
#include "subwords.hpp"

#include <functional>
#include <queue>
#include <stdexcept>
#include <utility>
#include <vector>

#include "unicode.hpp"

namespace example {

namespace {

// A printable byte is spelled as its Latin-1 character. The others take U+0100 and up, in order.
const std::u32string& byte_spellings() {
  static const std::u32string spellings = [] {
    std::u32string result;
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      result += is_printable ? byte : spare++;
    }
    return result;
  }();
  return spellings;
}

std::uint64_t key_of(Token left, Token right) {
  return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint64_t>(right);
}

}  // namespace

Token token_in(const Vocabulary& vocabulary, const std::string& spelling) {
  const auto found = vocabulary.find(spelling);
  if (found != vocabulary.end()) return found->second;
  throw std::runtime_error("the tokeniser's vocabulary has no token \"" + spelling + '"');
}

void WordPiece::encode(std::string_view word, const Vocabulary& vocabulary, Tokens& tokens) const {
  const std::size_t start = tokens.size();
  // The limit on a word's length keeps the quadratic search short.
  const bool is_short = from_utf8(word).size() <= max_characters;
  while (is_short && !word.empty()) {
    const std::string_view marker = tokens.size() == start ? std::string_view{} : prefix;
    std::string spelling = std::string{marker}.append(word);
    while (spelling.size() > marker.size() && !vocabulary.contains(spelling)) spelling.pop_back();
    if (spelling.size() == marker.size()) break;
    tokens.push_back(vocabulary.at(spelling));
    word.remove_prefix(spelling.size() - marker.size());
  }
  if (word.empty()) return;
  tokens.resize(start);
  tokens.push_back(unknown);
}

BytePairs::BytePairs(const Vocabulary& vocabulary) {
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    const auto found = vocabulary.find(to_utf8(byte_spellings().substr(byte, 1)));
    if (found != vocabulary.end()) byte_tokens_[byte] = found->second;
  }
}

void BytePairs::add_merge(const std::string& left, const std::string& right,
                          const Vocabulary& vocabulary) {
  const std::uint64_t key = key_of(token_in(vocabulary, left), token_in(vocabulary, right));
  merges_[key] = {.rank = next_rank_++, .result = token_in(vocabulary, left + right)};
}

const BytePairs::Merge* BytePairs::find(Token left, Token right) const {
  const auto found = merges_.find(key_of(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void BytePairs::encode(std::string_view word, Tokens& tokens) const {
  // The word is a doubly linked list. A merge keeps the left node and unlinks the right one.
  constexpr std::size_t none = SIZE_MAX;
  struct Node {
    Token token;
    std::size_t previous;
    std::size_t next;
  };
  std::vector<Node> nodes;
  for (const char byte : word) {
    if (const auto token = byte_tokens_[static_cast<unsigned char>(byte)]) {
      nodes.push_back({*token, nodes.empty() ? none : nodes.size() - 1, nodes.size() + 1});
    }
  }
  if (nodes.empty()) return;
  nodes.back().next = none;

  const auto merge_at = [&](std::size_t left) -> const Merge* {
    if (left == none || nodes[left].next == none) return nullptr;
    return find(nodes[left].token, nodes[nodes[left].next].token);
  };
  // A candidate is the rank of a merge and its left node, so the leftmost of equal ranks is first.
  using Candidate = std::pair<std::size_t, std::size_t>;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (std::size_t i = 0; i < nodes.size(); ++i) consider(i);

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    // An earlier merge may have changed either token of the pair.
    const Merge* merge = merge_at(left);
    if (!merge || merge->rank != rank) continue;
    Node& node = nodes[left];
    node.token = merge->result;
    node.next = std::exchange(nodes[node.next].next, none);
    if (node.next != none) nodes[node.next].previous = left;
    consider(node.previous);
    consider(left);
  }
  for (std::size_t i = 0; i != none; i = nodes[i].next) tokens.push_back(nodes[i].token);
}

std::string BytePairs::bytes_of(const std::string& spelling) {
  std::string bytes;
  for (const char32_t character : from_utf8(spelling)) {
    const std::size_t byte = byte_spellings().find(character);
    // An added token may be spelled as plain text.
    if (byte == std::u32string::npos) return spelling;
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace example
