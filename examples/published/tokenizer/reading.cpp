// Makes a Tokenizer from a tokenizer.json, and refuses by name whatever it does not support.
#include <initializer_list>
#include <stdexcept>

#include "../json_file.hpp"
#include "parts.hpp"

namespace example {

namespace {

[[noreturn]] void refuse(const std::string& what) {
  throw std::runtime_error("the examples' tokeniser does not support " + what);
}

// Returns a member of an object, or null if it is missing.
const Json& member(const Json& object, const char* name) {
  static const Json missing;
  return object.contains(name) ? object.at(name) : missing;
}

std::string type_of(const Json& step) {
  return step.is_null() ? "null" : step.at("type").get<std::string>();
}

// Refuses each of the named settings that is in use.
void refuse_settings(const Json& object, std::initializer_list<const char*> names,
                     const std::string& owner) {
  for (const char* name : names) {
    const Json& value = member(object, name);
    const bool is_off =
        value.is_null() || value == Json(false) || value.dump() == R"("")" || value == 0;
    if (!is_off) refuse(std::string{"the setting "} + name + " of " + owner);
  }
}

Token read_token(const Json& number) {
  if (!number.is_number_unsigned() || number > INT32_MAX) refuse("the token id " + number.dump());
  return number;
}

// Older files do not give the model's type.
std::string model_type(const Json& model) {
  if (model.contains("type")) return type_of(model);
  if (model.contains("merges")) return "BPE";
  if (model.contains("max_input_chars_per_word")) return "WordPiece";
  return model.at("vocab").is_array() ? "Unigram" : "WordLevel";
}

WordPiece read_word_piece(const Json& model, const Vocabulary& vocabulary) {
  return {.unknown = token_in(vocabulary, model.at("unk_token")),
          .prefix = model.at("continuing_subword_prefix"),
          .max_characters = model.at("max_input_chars_per_word")};
}

BytePairs read_byte_pairs(const Json& model, const Vocabulary& vocabulary) {
  refuse_settings(model,
                  {"dropout", "byte_fallback", "unk_token", "continuing_subword_prefix",
                   "end_of_word_suffix", "ignore_merges"},
                  "BPE");
  BytePairs pairs{vocabulary};
  for (const Json& merge : model.at("merges")) {
    if (merge.is_array()) {
      pairs.add_merge(merge.at(0), merge.at(1), vocabulary);
      continue;
    }
    // Older files give the pair as one string, with a space in between.
    const std::string both = merge;
    const std::size_t space = both.find(' ');
    if (space == std::string::npos) refuse("the merge " + merge.dump());
    pairs.add_merge(both.substr(0, space), both.substr(space + 1), vocabulary);
  }
  return pairs;
}

std::optional<BertNormalizer> read_normalizer(const Json& step) {
  if (step.is_null()) return std::nullopt;
  if (type_of(step) != "BertNormalizer") refuse("the normalizer " + type_of(step));
  const Json& strip_accents = member(step, "strip_accents");
  return BertNormalizer{
      .clean_text = step.at("clean_text"),
      .handle_chinese_chars = step.at("handle_chinese_chars"),
      .strip_accents = strip_accents.is_null() ? step.at("lowercase") : strip_accents,
      .lowercase = step.at("lowercase")};
}

// Appends the splitters of a pre-tokeniser. ByteLevel must be the last, since any later one would
// see the spellings of the bytes in place of the text.
void read_splitters(const Json& step, std::vector<Splitter>& splitters, bool& has_byte_level) {
  const std::string type = type_of(step);
  if (has_byte_level) refuse("the pre_tokenizer " + type + " after ByteLevel");
  if (type == "Sequence") {
    for (const Json& inner : step.at("pretokenizers"))
      read_splitters(inner, splitters, has_byte_level);
  } else if (type == "BertPreTokenizer") {
    splitters.push_back(bert_splitter());
  } else if (type == "Digits") {
    splitters.push_back(digits_splitter(step.at("individual_digits")));
  } else if (type == "ByteLevel") {
    splitters.push_back(
        byte_level_splitter(step.at("add_prefix_space"), step.value("use_regex", true)));
    has_byte_level = true;
  } else if (!step.is_null()) {
    refuse("the pre_tokenizer " + type);
  }
}

// Reads the tokens that go before and after a single text. ByteLevel changes only offsets.
void read_template(const Json& step, Tokens& start, Tokens& end) {
  const std::string type = type_of(step);
  if (step.is_null() || type == "ByteLevel") return;
  if (type != "TemplateProcessing") refuse("the post_processor " + type);
  int texts = 0;
  for (const Json& item : step.at("single")) {
    if (item.contains("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = item.at("SpecialToken").at("id");
    for (const Json& id : step.at("special_tokens").at(name).at("ids")) {
      (texts == 0 ? start : end).push_back(read_token(id));
    }
  }
  if (texts != 1) refuse("a TemplateProcessing that does not have the text exactly once");
}

std::optional<WordPieceDecoder> read_decoder(const Json& step) {
  if (type_of(step) == "ByteLevel") return std::nullopt;
  if (type_of(step) != "WordPiece") refuse("the decoder " + type_of(step));
  return WordPieceDecoder{.prefix = step.at("prefix"), .cleanup = step.at("cleanup")};
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& path) {
  parts_ = read_json(path, [](const Json& file) {
    const Json& model = file.at("model");
    const std::string type = model_type(model);
    if (type != "BPE" && type != "WordPiece") refuse("the model " + type);

    auto parts = std::make_shared<Parts>();
    bool has_byte_level = false;
    parts->normalizer = read_normalizer(member(file, "normalizer"));
    read_splitters(member(file, "pre_tokenizer"), parts->splitters, has_byte_level);
    if (has_byte_level != (type == "BPE")) {
      refuse(type + (has_byte_level ? " with" : " without") + " the pre_tokenizer ByteLevel");
    }
    read_template(member(file, "post_processor"), parts->template_start, parts->template_end);
    parts->word_piece_decoder = read_decoder(member(file, "decoder"));

    for (const auto& [spelling, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
      parts->vocabulary[spelling] = read_token(id);
      parts->spellings[id] = spelling;
    }
    if (type == "BPE") {
      parts->model = read_byte_pairs(model, parts->vocabulary);
    } else {
      parts->model = read_word_piece(model, parts->vocabulary);
    }

    for (const Json& added : member(file, "added_tokens")) {
      std::string spelling = added.at("content");
      refuse_settings(added, {"single_word", "lstrip", "rstrip"}, "the added token " + spelling);
      const Token id = read_token(added.at("id"));
      parts->added[spelling] = id;
      if (added.at("special")) parts->special.insert(id);
      if (added.at("normalized")) {
        if (parts->normalizer) spelling = (*parts->normalizer)(spelling);
        parts->added_after_normalizer.add(spelling, id);
      } else {
        parts->added_before_normalizer.add(spelling, id);
      }
      parts->spellings[id] = spelling;
    }
    return parts;
  });
}

}  // namespace example
