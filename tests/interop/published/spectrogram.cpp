// Saves a sound file's samples at 16 kHz and its log-mel spectrogram, each as raw floats, for
// check_speech.py.
// usage: spectrogram SOUND SAMPLES FEATURES
#include <exception>
#include <fstream>
#include <iostream>
#include <span>
#include <vector>

#include "speech/audio.hpp"

namespace {

void save_floats(std::span<const float> values, const char* path) {
  std::ofstream{path, std::ios::binary}.write(reinterpret_cast<const char*>(values.data()),
                                              static_cast<std::streamsize>(values.size_bytes()));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) return 2;
  const std::vector<float> samples = example::read_audio(argv[1]);
  save_floats(samples, argv[2]);
  save_floats(example::log_mel_spectrogram(samples), argv[3]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
