// Trains a small transformer language model, which predicts UTF-8 text one byte at a time. It then
// compares the model with a bigram baseline, and generates a sample.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common.hpp"

using namespace lamina;
using namespace example;
namespace fs = std::filesystem;

namespace {

constexpr Index context = 64;
using Tokens = Of<std::int64_t, Shape<context>>;
using Block = TransformerEncoderLayer<4, 256, Causal, NormFirst, DropoutRate<0.0>>;
using Net =
    Sequential<Embedding<256, 64>, PositionEmbedding<>, Repeat<3, Block>, LayerNorm<>, Linear<256>>;

Index token(char byte) { return static_cast<unsigned char>(byte); }

// A data set that cuts a text into windows of `context` bytes. The target of each byte is the byte
// that follows it. In training, the windows start at a different offset in each epoch.
struct Windows {
  using Input = Tokens;
  using Target = Tokens;

  std::string text;

  Index size() const { return std::ssize(text) / context; }

  void read(const auto& sample) const {
    const Index start = sample.index * context + (sample.training ? sample.epoch * 23 : 0);
    const auto at = [&](Index i) { return token(text[std::size_t(start + i) % text.size()]); };
    for (Index i = 0; i < context; ++i) {
      sample.input(i) = at(i);
      sample.target(i) = at(i + 1);
    }
  }
};

// Returns the text of one file, or of all the files in a folder. A file is read only once, even if
// symbolic links also lead to it.
std::string load_corpus(const fs::path& path) {
  if (!fs::exists(path)) throw Error("there is no " + path.string() + ". Name a text with --data");
  if (!fs::is_directory(path)) return load_text(path);
  std::set<fs::path> files;
  for (const auto& entry : fs::directory_iterator{path}) {
    if (entry.is_regular_file()) files.insert(fs::canonical(entry));
  }
  std::string text;
  for (const fs::path& file : files) text += load_text(file) + '\n';
  return text;
}

// Returns a hash of every run of 40 bytes. White space is left out, so that it does not matter
// where the lines end.
std::vector<std::size_t> phrases(std::string text) {
  std::erase_if(text, [](char byte) { return token(byte) <= ' '; });
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i + 40 <= text.size(); ++i) {
    found.push_back(std::hash<std::string_view>{}({&text[i], 40}));
  }
  return found;
}

// Cuts the text into passages, and holds out one in ten for validation and one in ten for testing.
// The default text is software licences, which copy from each other. A held-out passage that shares
// a phrase with an earlier set is therefore dropped, since it would reward memorising.
Splits<Windows> split_text(const std::string& text) {
  constexpr std::size_t passage = 256;
  // These are the hashes of the earlier sets' phrases. A sorted vector takes far less memory than a
  // std::set.
  std::vector<std::size_t> seen;
  const auto take = [&](std::initializer_list<std::size_t> tenths) {
    Windows part;
    for (std::size_t at = 0; at < text.size(); at += passage) {
      if (std::ranges::count(tenths, at / passage % 10) == 0) continue;
      const std::string piece = text.substr(at, passage);
      const auto is_seen = [&](std::size_t hash) { return std::ranges::binary_search(seen, hash); };
      if (std::ranges::none_of(phrases(piece), is_seen)) part.text += piece;
    }
    if (part.size() == 0) throw Error("the text is too short or too repetitive to hold any out");
    const auto added = phrases(part.text);
    seen.insert(seen.end(), added.begin(), added.end());
    std::ranges::sort(seen);
    return part;
  };
  return {.train = take({0, 1, 2, 3, 5, 6, 7, 8}), .validation = take({4}), .test = take({9})};
}

// Returns the test loss of a bigram model, which predicts each byte from the one before. It uses
// Witten-Bell smoothing: the more different bytes have followed a byte in training, the more the
// prediction relies on the bytes' overall frequencies.
double bigram_loss(const Windows& train, const Windows& test) {
  Tensor<Shape<256, 256>, Cpu, double> pairs;
  for (std::size_t i = 1; i < train.text.size(); ++i) {
    ++pairs(token(train.text[i - 1]), token(train.text[i]));
  }
  const auto totals = sum<1>(pairs);
  const auto kinds = maximum(sum<1>(minimum(pairs, 1)), 1);
  const auto common = (sum<0>(pairs) + 1) / (sum(pairs) + 256);

  const auto [inputs, targets] = to_tensors(test);
  double loss = 0;
  for (Index i = 0; i < inputs.size(); ++i) {
    const Index a = inputs.data()[i];
    const Index b = targets.data()[i];
    loss -= std::log((pairs(a, b) + kinds(a) * common(b)) / (totals(a) + kinds(a)));
  }
  return loss / static_cast<double>(inputs.size());
}

// Samples the byte that follows `text`. If the text is shorter than the window, the padding after
// it has no effect, because attention is causal.
char draw(const auto& model, std::string_view text, double temperature, std::mt19937_64& random) {
  const Index length = std::min(std::ssize(text), context);
  Batch<Shape<context>, Cpu, std::int64_t> window(1);
  std::transform(text.end() - length, text.end(), window.begin(), token);
  const auto logits = model.predict(window);
  const auto last = logits[0][length - 1];
  const auto odds = exp((last - amax(last)) / temperature);
  return static_cast<char>(std::discrete_distribution<>{odds.begin(), odds.end()}(random));
}

// Samples `length` characters, and appends to `text` those that occur in the corpus. Dropping the
// others keeps the text valid UTF-8.
std::string compose(const auto& model, std::string text, Index length, double temperature,
                    const std::string& corpus) {
  std::mt19937_64 random{model.seed().value};
  for (Index i = 0; i < length; ++i) {
    std::string character{draw(model, text, temperature, random)};
    // The leading one bits of a UTF-8 character's first byte give its length. ASCII has none.
    const int bytes = std::countl_one(static_cast<unsigned char>(character[0]));
    while (std::ssize(character) < bytes) {
      character += draw(model, text + character, temperature, random);
    }
    if (bytes != 1 && corpus.find(character) != std::string::npos) text += character;
  }
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{
      .epochs = 10, .batch_size = 16, .lr = 5e-3, .data = "/usr/share/common-licenses"};
  std::string prompt;
  Index length = 500;
  double temperature = 0.8;
  Flags flags{"Trains a transformer on a text, compares it with bigrams, and lets it write."};
  flags.add("--data", settings.data, "A text file, or a folder of them");
  flags.add("--limit", settings.limit, "Use at most this many bytes of the text; 0 is all");
  flags.add("--epochs", settings.epochs, "Passes over the training text");
  flags.add("--seed", settings.seed, "Decides the first weights, the order and the sample");
  flags.add("--batch-size", settings.batch_size, "Windows of 64 bytes in a step");
  flags.add("--lr", settings.lr, "The highest learning rate");
  flags.add("--prompt", prompt, "The start of the sample");
  flags.add("--length", length, "The most characters to write");
  flags.add("--temperature", temperature, "Below 1 the sample is safer, and above 1 wilder");
  flags.parse(argc, argv);
  if (!(temperature >= 0.01)) throw Error("--temperature must be 0.01 or more");

  const std::string corpus = load_corpus(settings.data);
  const auto data =
      split_text(settings.limit == 0 ? corpus : corpus.substr(0, std::size_t(settings.limit)));
  std::cout << data.train.text.size() << " bytes to train on, " << data.validation.text.size()
            << " for validation and " << data.test.text.size() << " to test\n";

  Model<Net, Tokens, Device> model{Seed{settings.seed}};
  Trainer trainer{model, CrossEntropyLoss{}, AdamW{.lr = settings.lr, .weight_decay = 0.1}};
  trainer.clip_grad_norm(1);
  trainer.fit(data.train, settings.fit(), CosineAnnealingLR{}, Validation{data.validation},
              ProgressBar{});

  report("validation", trainer.evaluate(data.validation));
  report("test", trainer.evaluate(data.test));
  std::cout << "bigram test: loss " << std::setprecision(4) << bigram_loss(data.train, data.test)
            << "\n\n"
            << compose(model, prompt.empty() ? "\n" : prompt, length, temperature, corpus) << '\n';
} catch (const std::exception& error) {
  return failure(error);
}
