// How much a crop and a flip slow the training of resnet20, on random images held as CIFAR's are.
#include <chrono>
#include <cstdint>
#include <iostream>
#include <vector>

#include "session.hpp"
#include "workloads.hpp"

int main() {
  using namespace benchmarks;
  using Picture = ResNet20::Input;
  constexpr Index samples = 4 * ResNet20::batch_size;
  constexpr int rounds = 25;

  Batch<Picture> noise(samples);
  fill_uniform(noise, Seed{1}, 0, 255);
  Labels labels(samples);
  for (Index i = 0; i < samples; ++i) labels(i) = i % 10;
  const ByteDataset<Picture> plain{cast<std::uint8_t>(noise), labels};
  const auto augmented = augment(plain, RandomCrop{.padding = 4}, RandomHorizontalFlip{});

  Model<ResNet20::Net, Picture> model;
  Trainer trainer{model, CrossEntropyLoss{}, ResNet20::optimizer};
  const auto seconds = [&](const auto& data) {
    const auto start = std::chrono::steady_clock::now();
    trainer.fit(data, {.batch_size = ResNet20::batch_size});
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };

  seconds(plain);
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {  // in this order, a drift in speed cancels
    const double before = seconds(plain);
    const double with = seconds(augmented) + seconds(augmented);
    ratios.push_back(with / (before + seconds(plain)));
  }
  std::cout << "An epoch with a crop and a flip takes " << median(ratios)
            << " times as long, as the median of " << rounds << " rounds\n";
}
