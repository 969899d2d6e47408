// Chats with HuggingFaceTB/SmolLM2-135M-Instruct. Each line of standard input is a message, and the
// whole conversation stays in one Generator's cache.
// usage: chat MODEL_FOLDER
#include <algorithm>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <iostream>
#include <span>
#include <string>

#include "../common.hpp"
#include "llama_network.hpp"  // CMake makes this from examples/llama.cpp, by leaving out its main.
#include "tokenizer/tokenizer.hpp"
#include "typed_lines.hpp"

using namespace lamina;
using example::Token;
using example::Tokens;

namespace {

struct Settings {
  std::filesystem::path folder;
  std::string system = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";
  double temperature = 0.2;
  Index top_k = 0;
  double top_p = 0.9;
  Index seed = 1;
  Index max_tokens = 512;
  Index context = 2048;
  bool int8 = false;
};

// The model's chat template is "<|im_start|>ROLE\nCONTENT<|im_end|>\n" for each message.
class Conversation {
 public:
  explicit Conversation(const Settings& settings)
      : settings_(settings),
        tokenizer_(settings.folder / "tokenizer.json"),
        start_(tokenizer_.token("<|im_start|>")),
        end_(tokenizer_.token("<|im_end|>")),
        sampler_(
            {.temperature = settings.temperature, .top_k = settings.top_k, .top_p = settings.top_p},
            Seed{static_cast<std::uint64_t>(settings.seed)}),
        generator_(Generator<llama::LanguageModel>::from_file(
            settings.folder / "model.safetensors",
            {.max_extent = settings.context,
             .threads = get_num_threads(),
             .quantization = settings.int8 ? Quantization::int8 : Quantization::none})) {
    open_message("system", settings.system, tokens_);
    close_message(tokens_);
    system_size_ = std::ssize(tokens_);
    if (room_for_messages() <= 0) throw Error("--context is too short for the system message");
  }

  // Prints the reply while it is generated. Throws, and changes nothing, if the message is too long
  // or is not UTF-8.
  void answer(const std::string& message) {
    Tokens prompt;
    open_message("user", message, prompt);
    close_message(prompt);
    open_message("assistant", "", prompt);
    make_room(std::ssize(prompt));
    const Index turn_start = std::ssize(tokens_);
    tokens_.insert(tokens_.end(), prompt.begin(), prompt.end());

    const Index limit = (std::min)(settings_.max_tokens, settings_.context - std::ssize(tokens_));
    example::TextStream text{tokenizer_};
    Index count = 0;
    for (; count < limit; ++count) {
      const auto unseen = std::span{tokens_}.subspan(static_cast<std::size_t>(generator_.size()));
      const Token token = sampler_(generator_.feed(unseen));
      if (token == end_) break;
      tokens_.push_back(token);
      std::cout << text.add(token) << std::flush;
    }
    std::cout << text.finish() << '\n' << std::flush;
    if (count == limit) {
      std::cerr << "(The reply was cut off by "
                << (limit == settings_.max_tokens ? "--max-tokens" : "--context") << ".)\n";
    }
    close_message(tokens_);
    turn_sizes_.push_back(std::ssize(tokens_) - turn_start);
  }

 private:
  // `encode` never gives a special token, so the content cannot end its own message.
  void open_message(const std::string& role, const std::string& content, Tokens& tokens) const {
    tokens.push_back(start_);
    const Tokens text = tokenizer_.encode(role + '\n' + content);
    tokens.insert(tokens.end(), text.begin(), text.end());
  }

  void close_message(Tokens& tokens) const {
    tokens.push_back(end_);
    for (const Token token : tokenizer_.encode("\n")) tokens.push_back(token);
  }

  // The rest of the context is for the system message and the start of the next reply.
  Index room_for_messages() const {
    return settings_.context - system_size_ -
           (std::min)(settings_.max_tokens, settings_.context / 4);
  }

  // Forgets the oldest turns if `size` more tokens would not fit. The later turns then move to new
  // positions and must be fed again, so this frees half of the room at once.
  void make_room(Index size) {
    const Index room = room_for_messages();
    if (size > room) {
      throw Error("the message has " + std::to_string(size) + " tokens, and at most " +
                  std::to_string(room) + " fit. Shorten it, or raise --context");
    }
    const auto needed = [&] { return std::ssize(tokens_) - system_size_ + size; };
    if (needed() <= room) return;
    for (; !turn_sizes_.empty() && needed() > room / 2; turn_sizes_.pop_front()) {
      const auto oldest = tokens_.begin() + system_size_;
      tokens_.erase(oldest, oldest + turn_sizes_.front());
    }
    generator_.rewind(system_size_);
    std::cerr << "(The context is full, so the oldest messages are forgotten.)\n";
  }

  Settings settings_;
  example::Tokenizer tokenizer_;
  Token start_;
  Token end_;
  TokenSampler sampler_;
  Generator<llama::LanguageModel> generator_;
  // This is the whole conversation. The generator has been fed the first `generator_.size()`.
  Tokens tokens_;
  Index system_size_ = 0;
  std::deque<Index> turn_sizes_;
};

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  example::Flags flags{"Chats with SmolLM2. Each line of standard input is a message."};
  flags.add("model", settings.folder,
            "The folder with the files of HuggingFaceTB/SmolLM2-135M-Instruct");
  flags.add("--system", settings.system, "The system message, which starts the conversation");
  flags.add("--temperature", settings.temperature,
            "Divides the logits; 0 takes the likeliest token");
  flags.add("--top-k", settings.top_k, "Sample from this many of the likeliest tokens; 0 is all");
  flags.add("--top-p", settings.top_p,
            "Sample from the likeliest tokens that have this probability together");
  flags.add("--seed", settings.seed, "Decides the random choices");
  flags.add("--max-tokens", settings.max_tokens, "The most tokens in one reply");
  flags.add("--context", settings.context, "The most tokens that the model sees, up to 8192");
  flags.add("--int8", settings.int8, "Hold the weights as 8-bit integers");
  flags.require("model");
  flags.parse(argc, argv);
  if (settings.max_tokens == 0) throw Error("--max-tokens must be 1 or more");
  if (settings.context == 0 || settings.context > 8192)
    throw Error("--context must be from 1 to 8192");

  Conversation conversation{settings};
  return example::for_each_typed_line(
      [&](const std::string& message) { conversation.answer(message); });
} catch (const std::exception& error) {
  return example::failure(error);
}
