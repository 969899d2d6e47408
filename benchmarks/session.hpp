// A workload's model, optimiser and batch, ready to be stepped and timed.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <lamina/lamina.hpp>
#include <type_traits>
#include <vector>

namespace benchmarks {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

template <class Workload>
class Session {
  using Model = lamina::Model<typename Workload::Net, typename Workload::Input>;
  using Inputs = lamina::Batch<typename Workload::Input>;
  using Optimizer = std::remove_const_t<decltype(Workload::optimizer)>;

 public:
  // The weights and the batch are read from `folder`, or are random if that is empty.
  explicit Session(const std::filesystem::path& folder) {
    if (folder.empty()) {
      lamina::fill_normal(x_, lamina::Seed{2});
      for (lamina::Index i = 0; i < y_.size(); ++i) y_(i) = i % Model::Output::size;
    } else {
      lamina::load(model_, folder / "weights.safetensors");
      const lamina::SafeTensorsFile batch{folder / "batch.safetensors"};
      x_ = batch.get<Inputs>("x");
      y_ = batch.get<lamina::Labels>("y");
    }
    start_ = model_.parameters();
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  double flops() const { return static_cast<double>(Workload::flops * y_.size()); }
  auto logits() const { return model_.predict(x_); }
  float loss() const { return loss_; }

  float step() { return loss_ = trainer_.step(x_, y_); }

  // The time of each step, for `seconds` and at least `least_steps` steps.
  std::vector<double> time(double seconds, std::size_t least_steps) {
    std::vector<double> times;
    const auto start = Clock::now();
    while (times.size() < least_steps || seconds_since(start) < seconds) {
      if (times.size() % steps_between_rewinds == 0) rewind();
      const auto before = Clock::now();
      step();
      times.push_back(seconds_since(before));
    }
    return times;
  }

 private:
  // Left alone, a model learns its one batch by heart, and then its gradients vanish.
  static constexpr std::size_t steps_between_rewinds = 20;
  void rewind() { std::copy_n(start_.data(), start_.size(), model_.parameters().data()); }

  Model model_{lamina::Seed{1}};
  lamina::Trainer<Model, lamina::CrossEntropyLoss, Optimizer> trainer_{
      model_, {}, Workload::optimizer};
  Inputs x_ = Inputs(Workload::batch_size);
  lamina::Labels y_ = lamina::Labels(Workload::batch_size);
  lamina::Tensor<lamina::Shape<lamina::dynamic>> start_;
  float loss_ = 0;
};

}  // namespace benchmarks
