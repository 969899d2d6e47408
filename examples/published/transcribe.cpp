// Prints the words of a sound file, with openai/whisper-tiny. The encoder runs once for each 30
// seconds, and the decoder once for each token.
// usage: transcribe MODEL_FOLDER speech.wav
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "../common.hpp"
#include "speech/audio.hpp"
#include "speech/steadiness.hpp"
#include "speech/whisper_rules.hpp"
#include "tokenizer/tokenizer.hpp"
#include "whisper.hpp"

using namespace lamina;
using example::Token;
using example::Tokens;

namespace {

constexpr std::size_t window_frames = whisper::window_frames;
constexpr std::size_t window_samples = window_frames * example::samples_per_frame;

// Returns the 30 seconds of a spectrogram that start at frame `first`, padded with zeros.
std::vector<float> window_of(const std::vector<float>& features, std::size_t first) {
  const std::size_t frames = features.size() / example::mel_bands;
  std::vector<float> window(example::mel_bands * window_frames);
  for (std::size_t band = 0; band < example::mel_bands; ++band) {
    std::copy_n(&features[band * frames + first], (std::min)(window_frames, frames - first),
                &window[band * window_frames]);
  }
  return window;
}

struct Listener {
  example::WhisperRules rules;
  Generator<whisper::SpeechModel> generator;
  // Unless it is given, this is the language of the first window that has speech.
  std::optional<Token> language{};

  // Returns the tokens of one window, or none if nobody speaks in it.
  Tokens listen(const std::vector<float>& window, bool with_timestamps) {
    generator.reset(window);
    const auto first_logits = generator.feed({rules.start});
    const double no_speech = std::exp(example::log_probability(first_logits, rules.no_speech));
    const Token spoken = language.value_or(rules.detect_language(first_logits));

    Tokens next{spoken, rules.transcribe};
    if (!with_timestamps) next.push_back(rules.no_timestamps);
    Tokens chosen;
    double total = 0;
    while (generator.size() + std::ssize(next) < whisper::max_tokens) {
      const auto choice = rules.choose(generator.feed(next), chosen, with_timestamps);
      total += choice.log_probability;
      if (choice.token == rules.end) break;
      chosen.push_back(choice.token);
      next = {choice.token};
    }

    // Whisper invents words for noise. The first test is OpenAI's. The second is needed
    // because whisper-tiny confidently hears one word, such as "you", in a quiet room.
    if (no_speech > 0.6 && total / static_cast<double>(chosen.size() + 1) < -1) return {};
    if (no_speech > 0.75 && chosen.size() <= 5) return {};
    language = spoken;
    return chosen;
  }
};

}  // namespace

int main(int argc, char** argv) try {
  std::filesystem::path folder;
  std::filesystem::path sound;
  std::string language;
  example::Flags flags{"Prints the words of a sound file, with whisper-tiny."};
  flags.add("model", folder, "The folder with the files of openai/whisper-tiny");
  flags.add("sound", sound, "A WAV file, or any other that libsndfile reads");
  flags.add("--language", language, "A code such as en or de. By default it is detected");
  flags.require("model");
  flags.require("sound");
  flags.parse(argc, argv);

  std::vector<float> samples = example::read_audio(sound);
  const example::Tokenizer tokenizer{folder / "tokenizer.json"};
  Listener listener{example::WhisperRules{folder / "generation_config.json"},
                    Generator<whisper::SpeechModel>::from_file(
                        folder / "model.safetensors",
                        {.max_extent = whisper::max_tokens, .threads = get_num_threads()})};
  if (!language.empty()) listener.language = listener.rules.language(language);

  const std::size_t recorded = samples.size();
  samples.resize((std::max)(recorded, window_samples));
  const std::vector<float> features = example::log_mel_spectrogram(samples);
  const std::size_t frames = features.size() / example::mel_bands;

  bool has_speech = false;
  for (std::size_t first = 0; first < frames;) {
    const std::size_t begin = (std::min)(first * example::samples_per_frame, recorded);
    if (example::is_steady({&samples[begin], (std::min)(window_samples, recorded - begin)})) {
      first += window_frames;
      continue;
    }
    // In a long recording, timestamps let each window start between two phrases.
    Tokens tokens = listener.listen(window_of(features, first), frames > window_frames);
    const std::size_t finished = listener.rules.remove_unfinished(tokens);
    first += finished > 0 ? finished : window_frames;

    std::erase_if(tokens, [&](Token token) { return listener.rules.is_timestamp(token); });
    const std::string text = tokenizer.decode(tokens);
    if (text.empty()) continue;
    std::cout << text.substr(text.starts_with(' ') ? 1 : 0) << '\n' << std::flush;
    has_speech = true;
  }
  if (!has_speech) std::cerr << "There is no speech in " << sound.string() << ".\n";
} catch (const std::exception& error) {
  return example::failure(error);
}
