// What the back end asks of CUDA, and what it does when CUDA refuses.
#include <cstddef>
#include <string>

#include "support/catch.hpp"
#include "support/cuda/emulator.hpp"
#include "support/models.hpp"

namespace calls_test {

using namespace lamina;
using namespace support;

using Picture = Shape<1, 6, 6>;
using Net = Sequential<Conv2d<4, 3>, BatchNorm2d<>, ReLU, Flatten, Dropout<>, Linear<3>>;
using OnGpu = Model<Net, Picture, Cuda>;

std::size_t waits(const emulator::Counters& calls) {
  return calls.stream_synchronizations + calls.device_synchronizations +
         calls.event_synchronizations;
}

TEST_CASE("A step is one kernel and one graph, with no allocation or wait, whatever its rate") {
  const auto x = random_batch<Picture>(8).to<Cuda>();
  const auto y = cycling_labels(8, 3).to<Cuda>();
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  trainer.step(x, y);
  trainer.step(x, y);

  emulator::reset_counters();
  for (int i = 0; i < 10; ++i) {
    trainer.optimizer().lr *= 0.9;
    trainer.step(x, y);
  }
  const emulator::Counters calls = emulator::counters();
  REQUIRE(calls.graph_launches == 10);
  REQUIRE(calls.launches == 10);
  REQUIRE(calls.graph_instantiations == 0);
  REQUIRE(calls.pinned_uploads + calls.pinned_downloads + calls.device_copies == 0);
  REQUIRE(calls.pool_allocations + calls.pinned_allocations == 0);
  REQUIRE(calls.pageable_uploads + calls.pageable_downloads == 0);
  REQUIRE(waits(calls) == 0);
}

TEST_CASE("fit records a full and a short batch, and uploads from pinned memory in any order") {
  const TensorDataset data{random_batch<Picture>(43), cycling_labels(43, 3)};
  const auto run = [&](auto& model) {
    Trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}}.fit(data, {.epochs = 3, .batch_size = 8});
  };
  Model<Net, Picture> on_host;
  run(on_host);

  using enum emulator::Schedule;
  OnGpu model;
  const auto usual = emulator::set_schedule(GENERATE(only_needed, others_first));
  emulator::reset_counters();
  run(model);
  const emulator::Counters calls = emulator::counters();
  emulator::set_schedule(usual);
  REQUIRE(calls.graph_instantiations == 2);
  REQUIRE(calls.graph_launches == 3 * 6 - 2);
  REQUIRE(calls.pageable_uploads == 0);
  REQUIRE(calls.gemms_without_workspace == 0);
  REQUIRE(distance(model.parameters(), on_host.parameters()) < 1e-5);
}

TEST_CASE("Unread steps on changing host batches each train on their own") {
  const auto run = [](auto model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}};
    for (int i = 0; i < 8; ++i) trainer.step(random_batch<Picture>(8, i), cycling_labels(8, 3));
    return elements(model.parameters());
  };
  using enum emulator::Schedule;
  const auto usual = emulator::set_schedule(GENERATE(only_needed, others_first));
  const Elements found = run(OnGpu{});
  emulator::set_schedule(usual);
  REQUIRE(distance(found, run(Model<Net, Picture>{})) < 1e-5);
}

TEST_CASE("A second predict and a second expression reuse the pool's memory, and never wait") {
  const OnGpu model;
  const auto x = random_batch<Picture>(8).to<Cuda>();
  const auto run = [&] { return exp(model.predict(x)) * 2 + 1; };
  // An empty pool must grow for the first call, whatever earlier tests left in it.
  empty_cuda_cache();
  emulator::reset_counters();
  const Elements first = elements(run());
  REQUIRE(emulator::counters().device_allocations > 0);

  emulator::reset_counters();
  const auto second = run();
  const emulator::Counters calls = emulator::counters();
  REQUIRE(calls.device_allocations + calls.device_frees + calls.pinned_allocations == 0);
  REQUIRE(waits(calls) == 0);
  REQUIRE(distance(elements(second), first) == 0);
}

TEST_CASE("Memory that queued work has yet to free serves a larger tensor") {
  // The first use of the GPU takes memory that is never freed.
  fill(Batch<Shape<>, Cuda>(1), 1);
  empty_cuda_cache();
  const std::size_t usual = emulator::set_free_memory(1'000'000);
  fill(Batch<Shape<>, Cuda>(150'000), 1);
  CHECK_NOTHROW(fill(Batch<Shape<>, Cuda>(200'000), 1));
  const auto free_bytes = [] {
    std::size_t free = 0;
    REQUIRE(cudaMemGetInfo(&free, nullptr) == cudaSuccess);
    return free;
  };
  CHECK(free_bytes() == 200'000);
  empty_cuda_cache();
  CHECK(free_bytes() == 1'000'000);
  emulator::set_free_memory(usual);
}

template <class... Option>
cublasComputeType_t compute_type() {
  Model<Linear<3>, Shape<4>, Cuda, float, Option...>{}.predict(Batch<Shape<4>>(2));
  return emulator::counters().last_compute_type.value_or(CUBLAS_COMPUTE_32I);
}

TEST_CASE("Products are in full precision unless the model's type says otherwise") {
  REQUIRE(compute_type<>() == CUBLAS_COMPUTE_32F);
  REQUIRE(compute_type<Tf32>() == CUBLAS_COMPUTE_32F_FAST_TF32);
  REQUIRE(compute_type<Bf16>() == CUBLAS_COMPUTE_32F_FAST_TF32);
}

TEST_CASE("A large product in Bf16 has 16-bit operands, and its bias takes no launch") {
  using namespace detail;
  constexpr Index size = 1024;
  Tensor<Shape<2, size, size>, Cuda> memory;
  const Matrix<const float> a{memory.data(), size, size};
  Queue<Cuda> queue = Queue<Cuda>::current(Precision::bf16);
  Storage<Cuda> scratch{MatrixKernels<Cuda, float>::workspace(queue)};
  queue.workspace = Workspace{scratch.data()};
  emulator::reset_counters();
  gemm<Cuda, float>(queue, a, a, {memory.data() + size * size, size, size}, {.bias = a.data});
  CHECK(emulator::counters().last_operand_type == CUDA_R_16BF);
  CHECK(emulator::counters().launches == 2);
}

TEST_CASE("Too little memory is an error with the bytes, after which training goes on") {
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  const auto x = random_batch<Picture>(5000).to<Cuda>();
  const auto y = cycling_labels(5000, 3).to<Cuda>();
  const std::size_t usual = emulator::set_free_memory(1'000'000);
  CHECK_THROWS_WITH((Batch<Shape<>, Cuda>(500'000)),
                    Contains("out of GPU memory: cannot allocate 2000000 bytes"));
  CHECK_THROWS_WITH(trainer.step(x, y), Contains("out of GPU memory"));
  emulator::set_free_memory(usual);
  REQUIRE(same_state(model, OnGpu{}));
  REQUIRE(loss_of(trainer.step(x.slice(0, 8), y.slice(0, 8))) > 0);
}

TEST_CASE("No recording outlives a failed allocation, since addresses may be used again") {
  const auto x = random_batch<Picture>(5000).to<Cuda>();
  const auto y = cycling_labels(5000, 3).to<Cuda>();
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  for (int i = 0; i < 2; ++i) trainer.step(x.slice(0, 8), y.slice(0, 8));
  emulator::reset_counters();
  emulator::fail_call("cudaMallocFromPoolAsync");
  REQUIRE_THROWS_WITH(trainer.step(x, y), Contains("allocating GPU memory"));
  REQUIRE(emulator::counters().executable_graph_frees == 1);
}

TEST_CASE("A failure that the host lost track of does not block steps silently") {
  const auto x = random_batch<Picture>(2).to<Cuda>();
  const auto good = Labels{0, 1}.to<Cuda>();
  const auto bad = Labels{0, 9}.to<Cuda>();
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  emulator::fail_call("cudaEventRecord");
  REQUIRE_THROWS_WITH(trainer.step(x, bad), Contains("cudaEventRecord"));
  REQUIRE_THROWS_WITH(loss_of(trainer.step(x, good)), Contains("blocked by an earlier one"));
  trainer.step(x, good);
  REQUIRE_FALSE(same_state(model, OnGpu{}));
}

TEST_CASE("Whichever call of a training step fails, it is an Error, and the next step works") {
  const auto x = random_batch<Picture>(8);
  const Labels y = cycling_labels(8, 3);
  const int earlier_steps = GENERATE(0, 1, 2);  // so it runs as it is, is recorded or is replayed
  std::size_t errors = 0;
  std::size_t calls = 0;
  for (bool reached = true; reached;) {
    OnGpu model;
    Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
    for (int i = 0; i < earlier_steps; ++i) trainer.step(x, y);
    emulator::fail_call(++calls);
    try {
      loss_of(trainer.step(x, y));
    } catch (const Error&) {
      ++errors;
    }
    reached = !emulator::cancel_failure();
    CAPTURE(earlier_steps, calls);
    REQUIRE(errors == (reached ? calls : calls - 1));
    REQUIRE(loss_of(trainer.step(x, y)) > 0);
  }
  REQUIRE(calls > 10);
}

}  // namespace calls_test
