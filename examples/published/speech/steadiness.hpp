// Recognises a sound that cannot be speech because its loudness never changes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "audio.hpp"

namespace example {

// Returns true for silence, hum and hiss. It compares the energy of each tenth of a second, and a
// sound is steady if the loudest is within 3 dB of the tenth percentile.
inline bool is_steady(std::span<const float> samples) {
  constexpr std::size_t block = sample_rate / 10;
  std::vector<double> energies;
  for (; samples.size() >= block; samples = samples.subspan(block)) {
    double& energy = energies.emplace_back();
    // Taking differences removes low frequencies, where a loud hum could hide quiet speech.
    for (std::size_t i = 1; i < block; ++i) {
      const double change = samples[i] - samples[i - 1];
      energy += change * change;
    }
  }
  std::sort(energies.begin(), energies.end());
  return energies.empty() || energies.back() <= 2 * energies[energies.size() / 10];
}

}  // namespace example
