// Reads a sound file with libsndfile, and resamples it with libsamplerate.
#include <samplerate.h>
#include <sndfile.h>

#include <cmath>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <system_error>

#include "audio.hpp"

namespace example {

namespace {

// Returns the next block of the file as one channel, or nothing at the end of the file.
std::vector<float> read_block(SNDFILE* file, int channels) {
  constexpr int frames = 4096;
  std::vector<float> interleaved(static_cast<std::size_t>(frames * channels));
  const sf_count_t count = sf_readf_float(file, interleaved.data(), frames);
  if (sf_error(file) != SF_ERR_NO_ERROR) throw std::runtime_error(sf_strerror(file));

  std::vector<float> block(static_cast<std::size_t>(count));
  auto frame = interleaved.begin();
  for (float& sample : block) {
    sample = std::accumulate(frame, frame + channels, 0.0F) / static_cast<float>(channels);
    if (!std::isfinite(sample)) throw std::runtime_error("it has a sample that is infinite or NaN");
    frame += channels;
  }
  return block;
}

// A Resampler converts a signal to `sample_rate` in blocks, so that memory never has to hold the
// whole of a long recording at its own rate.
class Resampler {
 public:
  explicit Resampler(int rate) : ratio_(static_cast<double>(sample_rate) / rate) {
    if (src_is_valid_ratio(ratio_) == 0) {
      throw std::runtime_error("cannot resample from its rate of " + std::to_string(rate) + " Hz");
    }
    int error = 0;
    state_.reset(src_new(SRC_SINC_MEDIUM_QUALITY, 1, &error));
    check(error);
  }

  // Appends what can be computed so far to `samples`. An empty block ends the signal.
  void add(std::span<const float> block, std::vector<float>& samples) {
    std::vector<float> output(4096);
    // libsamplerate reads no input at the end, but does not finish if the pointer is null.
    SRC_DATA data{};
    data.data_in = block.empty() ? &unread_ : block.data();
    data.input_frames = static_cast<long>(block.size());
    data.data_out = output.data();
    data.output_frames = static_cast<long>(output.size());
    data.end_of_input = block.empty() ? 1 : 0;
    data.src_ratio = ratio_;
    do {
      check(src_process(state_.get(), &data));
      samples.insert(samples.end(), output.begin(), output.begin() + data.output_frames_gen);
      data.data_in += data.input_frames_used;
      data.input_frames -= data.input_frames_used;
    } while (data.input_frames > 0 || data.output_frames_gen > 0);
  }

 private:
  static void check(int error) {
    if (error != 0) throw std::runtime_error(src_strerror(error));
  }

  double ratio_;
  float unread_ = 0;
  std::unique_ptr<SRC_STATE, decltype(&src_delete)> state_{nullptr, src_delete};
};

}  // namespace

std::vector<float> read_audio(const std::filesystem::path& path) try {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) throw std::runtime_error("there is no such file");
  SF_INFO info{};
  const std::unique_ptr<SNDFILE, decltype(&sf_close)> file{
      sf_open(path.string().c_str(), SFM_READ, &info), sf_close};
  if (!file) {
    throw std::runtime_error(std::string{"cannot read it as sound. "} + sf_strerror(nullptr) +
                             " To convert it, run: ffmpeg -i FILE sound.wav");
  }

  Resampler resampler{info.samplerate};
  std::vector<float> samples;
  std::vector<float> block;
  do {
    block = read_block(file.get(), info.channels);
    if (info.samplerate == sample_rate) {
      samples.insert(samples.end(), block.begin(), block.end());
    } else {
      resampler.add(block, samples);
    }
  } while (!block.empty());
  if (samples.empty()) throw std::runtime_error("it has no samples");
  return samples;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(path.string() + ": " + error.what());
}

}  // namespace example
