// Finds the lines of a text file that are nearest in meaning to a query, with
// sentence-transformers/all-MiniLM-L6-v2. Without a query, each line of standard input is one.
// usage: search MODEL_FOLDER FILE [QUERY]
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "../common.hpp"
#include "minilm_network.hpp"  // CMake makes this from examples/minilm.cpp, by leaving out its main.
#include "tokenizer/tokenizer.hpp"
#include "typed_lines.hpp"

using namespace lamina;
using example::Tokens;

namespace {

using Sequence = Of<std::int64_t, Shape<dynamic>>;
using Encoder = Model<minilm::MiniLM, Inputs<Named<"ids", Sequence>, Named<"mask", Sequence>>>;

// The model's publisher uses at most 256 tokens, of which the template takes two.
constexpr std::size_t max_tokens = 254;
constexpr std::size_t tokens_in_batch = 1024;

// A passage is a line, or a part of a line that is too long for the model.
struct Passage {
  std::size_t line;
  Tokens tokens;
  std::vector<float> embedding{};
};

// A line may end with "\n", "\r\n" or "\r".
std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(lines.back().size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return lines;
}

// A blank line gives no passage, and a long one gives several of about equal length.
std::vector<Passage> passages_of(std::span<const std::string_view> lines,
                                 const example::Tokenizer& tokenizer) {
  std::vector<Passage> passages;
  for (std::size_t line = 0; line < lines.size(); ++line) {
    const Tokens tokens = tokenizer.encode(lines[line]);
    std::span rest{tokens};
    for (std::size_t parts = (rest.size() + max_tokens - 1) / max_tokens; parts > 0; --parts) {
      const std::size_t size = rest.size() / parts;
      passages.push_back({line, tokenizer.with_template(rest.first(size))});
      rest = rest.subspan(size);
    }
  }
  return passages;
}

// Embeds passages as one batch, which is padded to the length of the first.
void embed_batch(Encoder& model, std::span<Passage> passages) {
  using Ids = Batch<Shape<dynamic>, Cpu, std::int64_t>;
  const Index length = std::ssize(passages.front().tokens);
  Ids ids(std::ssize(passages), length);
  Ids mask(std::ssize(passages), length);
  for (Index row = 0; const Passage& passage : passages) {
    std::copy(passage.tokens.begin(), passage.tokens.end(), ids.data() + row * length);
    std::fill_n(mask.data() + row++ * length, passage.tokens.size(), 1);
  }
  const auto vectors = model.predict(std::tuple{ids, mask});
  for (const float* row = vectors.data(); Passage & passage : passages) {
    passage.embedding.assign(row, row + minilm::width);
    row += minilm::width;
  }
}

// Sorting by length first means that little of a batch is padding.
void embed(Encoder& model, std::span<Passage> passages) {
  std::stable_sort(passages.begin(), passages.end(), [](const Passage& a, const Passage& b) {
    return a.tokens.size() > b.tokens.size();
  });
  while (!passages.empty()) {
    const std::size_t rows =
        (std::min)(passages.size(), tokens_in_batch / passages.front().tokens.size());
    embed_batch(model, passages.first(rows));
    passages = passages.subspan(rows);
  }
}

// Prints the best lines. The embeddings have unit length, so their dot product is the cosine
// similarity, and a long line has the score of its best passage.
void print_nearest(const Passage& query, std::span<const Passage> passages,
                   std::span<const std::string_view> lines, Index count) {
  std::vector<std::pair<float, std::size_t>> ranking;
  for (const Passage& passage : passages) {
    const auto& vector = passage.embedding;
    ranking.emplace_back(
        -std::inner_product(vector.begin(), vector.end(), query.embedding.begin(), 0.0F),
        passage.line);
  }
  std::sort(ranking.begin(), ranking.end());
  std::vector<bool> is_printed(lines.size());
  for (const auto& [negated_score, line] : ranking) {
    if (is_printed[line]) continue;
    if (count-- == 0) break;
    is_printed[line] = true;
    std::cout << std::fixed << std::setprecision(4) << -negated_score << '\t' << line + 1 << '\t'
              << lines[line] << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path folder;
  std::filesystem::path file;
  std::string given_query;
  Index top = 5;
  TextOptions text_options;
  example::Flags flags{
      "Prints the score, number and text of the lines that are nearest to a query."};
  flags.add("model", folder, "The folder with the files of sentence-transformers/all-MiniLM-L6-v2");
  flags.add("file", file, "The text file to search");
  flags.add("query", given_query,
            "What to look for. Without it, each line of standard input is a query");
  flags.add("--top", top, "The number of lines to print for each query");
  flags.add("--encoding", text_options.encoding,
            "The file's encoding, if it has no byte-order mark");
  flags.require("model");
  flags.require("file");
  flags.parse(argc, argv);

  const example::Tokenizer tokenizer{folder / "tokenizer.json"};
  const std::string text = load_text(file, text_options);
  const std::vector<std::string_view> lines = lines_of(text);
  std::vector<Passage> passages = passages_of(lines, tokenizer);
  if (passages.empty()) throw Error(file.string() + " has no text to search");

  Encoder model;
  load(model, folder / "model.safetensors", {.skip = {"pooler", "embeddings.position_ids"}});
  embed(model, passages);

  const auto search = [&](std::string_view query) {
    std::vector<Passage> parts = passages_of({&query, 1}, tokenizer);
    if (parts.size() != 1)
      throw Error("a query must have from 1 to " + std::to_string(max_tokens) + " tokens");
    embed(model, parts);
    print_nearest(parts.front(), passages, lines, top);
  };
  if (given_query.empty()) {
    return example::for_each_typed_line([&](const std::string& query) {
      search(query);
      std::cout << '\n' << std::flush;
    });
  }
  search(given_query);
} catch (const std::exception& error) {
  return example::failure(error);
}
