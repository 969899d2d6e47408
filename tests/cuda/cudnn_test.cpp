// What holds of convolution through cuDNN, whichever algorithms it offers. It must take each pass
// in floats. It may decline doubles with their channels last, so those passes are not counted.
#include <concepts>

#include "cuda/cudnn_trial.hpp"

namespace cudnn_test {

using namespace cudnn_trial;

// At namespace scope, since nvcc 13.0 crashes on local ones as template arguments here.
constexpr Index most = (Index{1} << 31) - 1;
constexpr Geometry wide{.y = {8}, .x = {8}, .in_channels = 128, .out_channels = 128};

TEST_CASE("cuDNN cannot describe uneven padding, or a sample too large for an int", "[cudnn]") {
  using detail::cuda::fits_cudnn;
  CHECK(fits_cudnn({.y = {}, .x = {.in = most}}));
  CHECK(!fits_cudnn({.y = {}, .x = {.in = most + 1}}));
  CHECK(!fits_cudnn({.y = {}, .x = {.in = 4, .kernel = 2, .windows = 4}}));
}

TEST_CASE("A layer uses cuDNN for many channels and pixels, on the tensor cores", "[cudnn]") {
  const auto passes = [](Index batch, Precision precision) {
    const Started started;
    CHECK(Trial{batch, precision}.error<float, wide, Convolution<Cuda, float, wide>>() < 0x1p-7);
    return started.counts();
  };
  CHECK(passes(8, Precision::tf32) == Counts{1, 1, 1});
  CHECK(passes(7, Precision::tf32) == Counts{});
  CHECK(passes(8, Precision::full) == Counts{});
}

TEMPLATE_TEST_CASE("cuDNN is right however the batch is cut into pieces", "[cudnn]", float,
                   double) {
  using T = TestType;
  const Trial trial{.batch = GENERATE(1, 4, 11)};
  CAPTURE(trial.batch);
  const Started started;
  CHECK(trial.error<T>() < rounding<T>);
  if constexpr (std::same_as<T, float>) CHECK(started.counts() == Counts{1, 1, 1});
  CHECK(trial.error<T, awkward, InPieces<T, 5>>() < rounding<T>);
  CHECK(trial.error<T, awkward, InPieces<T, 0>>() < rounding<T>);
}

TEMPLATE_TEST_CASE("cuDNN is left out of the passes that read a misaligned input", "[cudnn]", float,
                   double) {
  const Started started;
  REQUIRE(Trial{.skipped = 1}.error<TestType>() < rounding<TestType>);
  if constexpr (std::same_as<TestType, float>) REQUIRE(started.counts() == Counts{0, 1, 0});
}

constexpr Geometry any_size{
    .y = {dynamic, 3, 2, 1}, .x = {dynamic, 2, 1, 0}, .in_channels = 3, .out_channels = 5};

TEST_CASE("cuDNN takes an image whose size is dynamic, in a larger one's workspace", "[cudnn]") {
  const Trial trial{.batch = 11, .room = InputSize{12, 13}};
  const Started started;
  CHECK(trial.error<float, awkward, CudnnConvolution<float, any_size>>() < rounding<float>);
  CHECK(started.counts() == Counts{1, 1, 1});
  using Chunked = CudnnConvolution<float, any_size, 4 * awkward.in_size()>;
  CHECK(trial.error<float, awkward, Chunked>() < rounding<float>);
}

TEST_CASE("A lower precision rounds cuDNN's floats no further than TF32", "[cudnn]") {
  const Trial trial{.precision = GENERATE(Precision::tf32, Precision::bf16)};
  CHECK(trial.error<double>() < rounding<double>);
  const Started started;
  CHECK(trial.error<float>() < 0x1p-9);
  CHECK(started.counts() == Counts{1, 1, 1});
}

TEST_CASE("cuDNN gives the same bits every time", "[cudnn]") {
  const auto run = [] {
    return Trial{.batch = 64}.run<CudnnConvolution<float, awkward>, float, awkward>();
  };
  const Started started;
  REQUIRE(bool{run() == run()});
  REQUIRE(started.counts() == Counts{2, 2, 2});
}

}  // namespace cudnn_test
