// What holds of convolution through cuDNN, whichever algorithms it offers. It must take each pass
// in floats. It may decline doubles with their channels last, so those passes are not counted.
#include <concepts>

#include "cuda/cudnn_trial.hpp"

namespace cudnn_test {

using namespace cudnn_trial;
using detail::cuda::CudnnConvolution;
using detail::cuda::Im2colConvolution;

// At namespace scope, since nvcc 13.0 crashes on local ones as template arguments here.
constexpr Index most = (Index{1} << 31) - 1;
constexpr Geometry largest{.y = {}, .x = {.in = most}};
constexpr Geometry too_large{.y = {}, .x = {.in = most + 1}};
constexpr Geometry uneven{.y = {}, .x = {.in = 4, .kernel = 2, .windows = 4}};
constexpr Geometry depthwise{.y = {}, .x = {}, .in_channels = 2, .out_channels = 2, .groups = 2};
constexpr Geometry common{
    .y = {64, 3, 1, 1}, .x = {64, 3, 1, 1}, .in_channels = 8, .out_channels = 8};

TEST_CASE("Layers convolve through cuDNN unless one sample is too large for it", "[cudnn]") {
  STATIC_REQUIRE(
      std::derived_from<Convolution<Cuda, float, largest>, CudnnConvolution<float, largest>>);
  STATIC_REQUIRE(
      std::derived_from<Convolution<Cuda, float, too_large>, Im2colConvolution<float, too_large>>);
#if defined(LAMINA_CUDA_EMULATED)
  // cuDNN's descriptors do take the largest. Its heuristics promise nothing for such a width.
  REQUIRE(Convolution<Cuda, float, largest>::workspace({}, 2, true) > 0);
#endif
}

TEST_CASE("Uneven padding and depthwise convolutions stay with our own kernels", "[cudnn]") {
  using detail::cuda::DirectConvolution;
  STATIC_REQUIRE(
      std::derived_from<Convolution<Cuda, float, uneven>, Im2colConvolution<float, uneven>>);
  STATIC_REQUIRE(
      std::derived_from<Convolution<Cuda, float, depthwise>, DirectConvolution<float, depthwise>>);
}

TEST_CASE("A batch beyond cuDNN's limit needs no more workspace than a piece of it", "[cudnn]") {
  const auto bytes = [](Index batch) {
    return Convolution<Cuda, float, common>::workspace({}, batch, true);
  };
  REQUIRE(bytes((Index{1} << 32) / common.in_size()) == bytes(512));
  REQUIRE(bytes(512) < std::size_t{400} << 20U);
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
  CHECK(trial.error<float, awkward, Convolution<Cuda, float, any_size>>() < rounding<float>);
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
    return Trial{.batch = 64}.run<Convolution<Cuda, float, awkward>, float, awkward>();
  };
  const Started started;
  REQUIRE(bool{run() == run()});
  REQUIRE(started.counts() == Counts{2, 2, 2});
}

}  // namespace cudnn_test
