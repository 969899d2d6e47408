// Files and batches that go between the CPU and a GPU.
#include "cuda/comparison.hpp"
#include "support/scratch.hpp"

namespace two_devices_test {

using namespace gpu_comparison;

TEST_CASE("A file saved on one device loads on the other") {
  const Scratch scratch;
  const auto x = random_batch<Shape<4>>(6);
  OnGpu trained{Seed{1}};
  Trainer{trained, CrossEntropyLoss{}, SGD{.lr = 0.5}}.step(x, cycling_labels(6, 3));
  save(trained, scratch / "gpu");

  Model<Dense, Shape<4>> on_host{Seed{2}};
  load(on_host, scratch / "gpu");
  REQUIRE(distance(on_host.predict(x), trained.predict(x)) < 1e-5);
  save(on_host, scratch / "cpu");
  REQUIRE((read_file(scratch / "cpu") == read_file(scratch / "gpu")));

  OnGpu again{Seed{3}};
  load(again, scratch / "cpu");
  REQUIRE(same_state(again, trained));
}

TEST_CASE("A batch may be on either device, and a prediction is where its input is") {
  const auto x = random_batch<Shape<4>>(6);
  const Labels y = cycling_labels(6, 3);
  OnGpu uploading;
  OnGpu resident;
  Trainer first{uploading, CrossEntropyLoss{}, Adam{}};
  Trainer second{resident, CrossEntropyLoss{}, Adam{}};
  for (int i = 0; i < 3; ++i) {
    first.step(x, y);
    second.step(x.to<Cuda>(), y.to<Cuda>());
  }
  first.step(x, y.to<Cuda>());
  second.step(x.to<Cuda>(), y);
  REQUIRE(same_state(uploading, resident));

  const Batch<Shape<3>, Cpu> on_host = resident.predict(x);
  const Batch<Shape<3>, Cuda> on_gpu = resident.predict(x.to<Cuda>());
  REQUIRE(elements(on_host) == elements(on_gpu));
}

}  // namespace two_devices_test
