// Computes Whisper's log-mel spectrogram, with Eigen's FFT.
#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <stdexcept>
#include <unsupported/Eigen/FFT>

#include "audio.hpp"

namespace example {

namespace {

constexpr std::size_t fft_size = 400;

// Slaney's mel scale is linear up to 1,000 Hz, which is 15 mels, and logarithmic above that.
double hertz_of(double mels) {
  return mels < 15 ? mels * 200 / 3 : 1000 * std::pow(6.4, (mels - 15) / 27);
}

// A Filter is a triangle of unit area over the FFT's bins.
struct Filter {
  std::size_t first_bin = 0;
  std::vector<double> weights;
};

Filter mel_filter(std::size_t band) {
  const double top = 15 + 27 * std::log(sample_rate / 2000.0) / std::log(6.4);
  const auto corner = [&](std::size_t i) {
    return hertz_of(top * static_cast<double>(i) / (mel_bands + 1));
  };
  const double low = corner(band);
  const double middle = corner(band + 1);
  const double high = corner(band + 2);

  Filter filter;
  for (std::size_t bin = 0; bin <= fft_size / 2; ++bin) {
    const double hertz = static_cast<double>(bin) * sample_rate / fft_size;
    const double height =
        std::min((hertz - low) / (middle - low), (high - hertz) / (high - middle));
    if (height <= 0) continue;
    if (filter.weights.empty()) filter.first_bin = bin;
    filter.weights.push_back(height * 2 / (high - low));
  }
  return filter;
}

// Returns sample `index` of the signal after it is padded by reflection with half an FFT.
float padded_sample(std::span<const float> samples, std::size_t index) {
  const std::size_t at = std::max(index, fft_size / 2) - std::min(index, fft_size / 2);
  return samples[at < samples.size() ? at : 2 * (samples.size() - 1) - at];
}

}  // namespace

std::vector<float> log_mel_spectrogram(std::span<const float> samples) {
  const std::size_t frames = samples.size() / samples_per_frame;
  if (frames < 2) throw std::runtime_error("a spectrogram needs at least 20 ms of sound");
  std::vector<Filter> filters(mel_bands);
  for (std::size_t band = 0; band < mel_bands; ++band) filters[band] = mel_filter(band);
  std::vector<double> hann(fft_size);
  for (std::size_t i = 0; i < fft_size; ++i) {
    hann[i] = 0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / fft_size);
  }

  Eigen::FFT<double> fft;
  std::vector<double> windowed(fft_size);
  std::vector<std::complex<double>> spectrum;
  std::vector<float> features(mel_bands * frames);
  for (std::size_t frame = 0; frame < frames; ++frame) {
    for (std::size_t i = 0; i < fft_size; ++i) {
      windowed[i] = hann[i] * padded_sample(samples, frame * samples_per_frame + i);
    }
    fft.fwd(spectrum, windowed);
    for (std::size_t band = 0; band < mel_bands; ++band) {
      double power = 0;
      std::size_t bin = filters[band].first_bin;
      for (const double weight : filters[band].weights)
        power += weight * std::norm(spectrum[bin++]);
      features[band * frames + frame] = static_cast<float>(std::log10(std::max(power, 1e-10)));
    }
  }

  // Whisper keeps a range of 80 dB, and scales it to lie roughly between -1 and 1.
  const float lowest = *std::max_element(features.begin(), features.end()) - 8;
  for (float& feature : features) feature = (std::max(feature, lowest) + 4) / 4;
  return features;
}

}  // namespace example
