// Whisper's front end: reading a sound file, and computing its log-mel spectrogram.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace example {

constexpr int sample_rate = 16000;
constexpr std::size_t samples_per_frame = 160;
constexpr std::size_t mel_bands = 80;

// Returns the mean of a sound file's channels, resampled to `sample_rate`. The file may be in any
// format that libsndfile reads. Throws if it is not, or if it has no samples.
std::vector<float> read_audio(const std::filesystem::path& path);

// Returns the features that transformers' WhisperFeatureExtractor gives, with the shape
// (mel_bands, samples.size() / samples_per_frame). It needs at least two frames.
std::vector<float> log_mel_spectrogram(std::span<const float> samples);

}  // namespace example
