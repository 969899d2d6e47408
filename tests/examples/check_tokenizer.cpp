// Compares the examples' tokeniser with the results of Hugging Face's library, which
// tests/interop/published/tokenizer_cases.py writes to a file of cases.
// usage: check_tokenizer tokenizer.json CASES.jsonl
#include <exception>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "../../examples/published/json_file.hpp"
#include "../../examples/published/tokenizer/tokenizer.hpp"

using example::Json;
using example::Special;
using example::Tokens;

namespace {

// Returns a case with the tokeniser's own results. A case starts from either text or tokens.
Json results(const example::Tokenizer& tokenizer, Json given) {
  if (given.contains("text")) {
    const std::string text = given["text"];
    given["tokens"] = tokenizer.with_template(tokenizer.encode(text, Special::keep));
    given["plain_tokens"] = tokenizer.encode(text);
  }
  const Tokens tokens = given["tokens"];
  given["decoded"] = tokenizer.decode(tokens, Special::keep);

  // Writing each piece as JSON throws if the stream has cut a UTF-8 character.
  example::TextStream stream{tokenizer};
  std::string streamed;
  for (const example::Token token : tokens) {
    streamed += Json::parse(Json(stream.add(token)).dump()).get<std::string>();
  }
  given["plain_decoded"] = streamed + stream.finish();
  return given;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  const example::Tokenizer tokenizer{argv[1]};
  std::ifstream cases{argv[2]};
  int count = 0;
  int wrong = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    const Json expected = Json::parse(line);
    const Json found = results(tokenizer, expected);
    if (found == expected || ++wrong > 5) continue;
    std::cout << "expected " << expected.dump().substr(0, 2000) << "\nfound    "
              << found.dump().substr(0, 2000) << '\n';
  }
  std::cout << count - wrong << " of " << count << " cases agree\n";
  return count > 0 && wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
