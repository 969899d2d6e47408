// Which calls reach cuDNN, and what happens when it declines or fails.
#include <array>
#include <cstddef>
#include <string>

#include "cuda/cudnn_trial.hpp"
#include "support/cuda/child.hpp"
#include "support/cuda/cudnn/controls.hpp"
#include "support/cuda/emulator.hpp"
#include "support/models.hpp"

namespace cudnn_emulated_test {

using namespace cudnn_trial;
using emulator::cudnn::Pass;
using emulator::cudnn::passes;

struct Library {
  Library() { passes() = {}; }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() { passes() = {}; }

  // Choices last as long as the process, so a test that makes new ones needs a batch of its own.
  static Index unseen_batch() {
    static Index last = 100;
    return ++last;
  }
  static Counts calls() { return {passes()[0].calls, passes()[1].calls, passes()[2].calls}; }
  static Counts rankings() {
    return {passes()[0].rankings, passes()[1].rankings, passes()[2].rankings};
  }
};

TEST_CASE_METHOD(Library, "cuDNN's best plain algorithms are chosen, once", "[cudnn]") {
  const Trial trial{.batch = unseen_batch()};
  CudnnConvolution<float, awkward>::workspace({}, trial.batch, false);
  REQUIRE(rankings() == Counts{1, 0, 0});
  CudnnConvolution<float, awkward>::workspace({}, trial.batch, true);
  REQUIRE(rankings() == Counts{1, 1, 1});
  REQUIRE(trial.error<float>() < rounding<float>);
  REQUIRE(rankings() == Counts{1, 1, 1});
  REQUIRE(calls() == Counts{1, 1, 1});
  CHECK(passes()[0].last_algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
  CHECK(passes()[1].last_algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1);
  CHECK(passes()[2].last_algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1);
}

TEST_CASE_METHOD(Library, "cuDNN takes dilation and groups, or may decline them", "[cudnn]") {
  const bool runs = GENERATE(true, false);
  for (auto& pass : passes())
    pass.running = runs ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
  const Trial trial{.batch = unseen_batch()};
  REQUIRE(trial.error<float>() < rounding<float>);
  REQUIRE(trial.error<float, dilated>() < rounding<float>);
  REQUIRE(trial.error<float, in_groups>() < rounding<float>);
  REQUIRE(rankings() == Counts{3, 3, 3});
  REQUIRE(calls() == (runs ? Counts{3, 3, 3} : Counts{}));
}

TEST_CASE_METHOD(Library, "A frozen convolution asks cuDNN only for its input's gradient",
                 "[cudnn]") {
  using Kernel = CudnnConvolution<float, awkward>;
  Dice dice{1};
  const auto weight = dice.buffer<float>(awkward.depth() * awkward.out_channels);
  const auto dy = dice.buffer<float>(awkward.out_size());
  harness::Buffer<float> dx(awkward.in_size());
  Scratch scratch{1, Kernel::workspace({}, 1, true)};
  Kernel::backward(scratch.queue(),
                   {.batch = 1, .weight = weight.data(), .dy = dy.data(), .dx = dx.data()});
  REQUIRE(std::isfinite(dx(0)));
  REQUIRE(calls() == Counts{0, 1, 0});
}

TEST_CASE_METHOD(Library, "Every piece of a batch is aligned for cuDNN", "[cudnn]") {
  REQUIRE(Trial{.batch = 11}.error<float, awkward, InPieces<float, 5>>() < rounding<float>);
  REQUIRE(calls() == Counts{3, 3, 3});
}

TEST_CASE_METHOD(Library, "cuDNN may use TF32 only if the model asks", "[cudnn]") {
  CHECK(Trial{}.error<float>() < rounding<float>);
  const double tf32 = Trial{.precision = Precision::tf32}.error<float>();
  CHECK(tf32 > 10 * rounding<float>);
  CHECK(Trial{.precision = Precision::bf16}.error<float>() == tf32);
}

TEST_CASE_METHOD(Library, "A pass that cuDNN declines gets the implicit GEMM, and only that",
                 "[cudnn]") {
  const Pass pass = GENERATE(Pass::forward, Pass::backward_data, Pass::backward_filter);
  Counts expected{1, 1, 1};
  expected[pass] = 0;
  SECTION("It has no algorithm") { passes()[pass].entries = CUDNN_STATUS_NOT_SUPPORTED; }
  SECTION("It declines the one that it offered") {
    passes()[pass].running = CUDNN_STATUS_NOT_SUPPORTED;
  }
  SECTION("Its heuristics decline the shape") {
    passes()[pass].ranking = CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  }
  SECTION("It wants too much memory") {
    passes()[pass].workspace_bytes = detail::cuda::blas_workspace_bytes + 1;
    expected[Pass::forward] = 1;  // which has an algorithm that needs none
  }
  const Started started;
  REQUIRE(Trial{.batch = unseen_batch()}.error<float>() < rounding<float>);
  REQUIRE(calls() == expected);
  REQUIRE(started.counts() == expected);
}

TEST_CASE_METHOD(Library, "A large convolution has a workspace of its own for cuDNN", "[cudnn]") {
  constexpr Geometry sparse{.y = {64, 1, 32}, .x = {70, 1, 32}, .in_channels = 256};
  for (auto& pass : passes()) pass.workspace_bytes = detail::cuda::blas_workspace_bytes + 1;
  REQUIRE(Trial{.batch = 1}.error<double, sparse>() < rounding<double>);
  REQUIRE(calls() == Counts{1, 1, 1});
  REQUIRE(passes()[0].last_algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM);
}

TEST_CASE_METHOD(Library, "A failure in cuDNN throws, and is not remembered", "[cudnn]") {
  const std::string pass = GENERATE("Forward", "BackwardData", "BackwardFilter");
  const std::string function =
      GENERATE_COPY(as<std::string>{}, "cudnnSetStream", "cudnnConvolution" + pass,
                    "cudnnGetConvolution" + pass + "Algorithm_v7",
                    "cudnnGetConvolution" + pass + "WorkspaceSize");
  CAPTURE(function);
  const Trial trial{.batch = unseen_batch()};
  emulator::fail_call(function);
  REQUIRE_THROWS_WITH(trial.error<float>(), Contains("failed: CUDNN_STATUS_EXECUTION_FAILED"));
  passes() = {};
  REQUIRE(trial.error<float>() < rounding<float>);
  REQUIRE(calls() == Counts{1, 1, 1});
}

TEST_CASE_METHOD(Library, "A wrong driver or GPU, or a missing library, throws", "[cudnn]") {
  using emulator::cudnn::Behaviour;
  const cudnnStatus_t status = GENERATE(
      CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
      CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH,
      CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
      CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE, CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH,
      CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED);
  const Pass pass = GENERATE(Pass::forward, Pass::backward_data, Pass::backward_filter);
  CAPTURE(status, pass);
  const Trial trial{.batch = unseen_batch()};
  // The choice of an algorithm is kept once it succeeds, so the failure of the pass comes last.
  for (const auto source :
       {&Behaviour::ranking, &Behaviour::entries, &Behaviour::measuring, &Behaviour::running}) {
    passes() = {};
    passes()[pass].*source = status;
    CHECK_THROWS_WITH(trial.error<float>(),
                      Contains(std::string{"failed: "} + cudnnGetErrorString(status)));
  }
}

TEST_CASE_METHOD(Library, "emulator: cuDNN refuses bad arguments", "[emulator]") {
  namespace dnn = detail::cuda::dnn;
  const detail::cuda::RuntimeLock lock;
  const dnn::Context& c =
      dnn::Context::describing(lock, {awkward, 1, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH, 0});
  harness::Buffer<float> memory(4096);
  float* x = memory.data();
  const auto forward = [&](cudnnTensorDescriptor_t output, float* y, std::size_t bytes) {
    const float one = 1;
    return cudnnConvolutionForward(c.handle, &one, c.x, x, c.filter, x, c.convolution,
                                   CUDNN_CONVOLUTION_FWD_ALGO_GEMM, x + 1024, bytes, &one, output,
                                   y);
  };
  CHECK(forward(c.y, x + 512, 4096) == CUDNN_STATUS_SUCCESS);
  CHECK(forward(c.x, x + 512, 4096) == CUDNN_STATUS_BAD_PARAM);
  CHECK(forward(c.y, x + 512, 4095) == CUDNN_STATUS_BAD_PARAM);
  CHECK(forward(c.y, nullptr, 4096) == CUDNN_STATUS_BAD_PARAM);

  const auto outcome = [&](float* y) { return emulator::in_child([&] { forward(c.y, y, 4096); }); };
  using emulator::aborts_with;
  float& on_host = memory[0];
  CHECK_THAT(outcome(&on_host), aborts_with("the output is not inside one allocation"));
  CHECK_THAT(outcome(x + 513), aborts_with("the output is misaligned"));
  CHECK_THAT(outcome(x), aborts_with("the output overlaps the first input"));
  CHECK_THAT(outcome(x + 1000), aborts_with("the workspace overlaps the output"));
}

}  // namespace cudnn_emulated_test
