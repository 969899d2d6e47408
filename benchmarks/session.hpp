// A workload's model, optimiser and batch, ready to be stepped and timed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <lamina/lamina.hpp>
#include <tuple>
#include <type_traits>
#include <vector>

#include "timing.hpp"

namespace benchmarks {

#if defined(LAMINA_WITH_CUDA)
using Device = lamina::Cuda;
#else
using Device = lamina::Cpu;
#endif
inline constexpr bool on_cpu = std::is_same_v<Device, lamina::Cpu>;

template <class Workload, class Policy = lamina::SingleProcess, class... Precision>
class Session {
  using Input = typename Workload::Input;
  using Model = lamina::Model<typename Workload::Net, Input, Device, float, Precision...>;
  using Optimizer = std::remove_const_t<decltype(Workload::optimizer)>;

 public:
  // The weights and the batch are read from `folder`, or are random if that is empty. A batch
  // size of 0 is the workload's.
  explicit Session(const std::filesystem::path& folder, const Policy& policy = {},
                   lamina::Index batch_size = 0)
      : trainer_{model_, Workload::loss(), Workload::optimizer, policy} {
    lamina::Batch<Input> x(batch_size > 0 ? batch_size : Workload::batch_size);
    lamina::Labels y(x.size() / Input::size);
    if (folder.empty()) {
      if constexpr (Workload::classifies) {
        lamina::fill_normal(x, lamina::Seed{2});
        for (lamina::Index i = 0; i < y.size(); ++i) y(i) = i % Model::Output::size;
      } else {
        lamina::fill_uniform(x, lamina::Seed{2});
      }
    } else {
      lamina::load(model_, folder / "weights.safetensors");
      const lamina::SafeTensorsFile batch{folder / "batch.safetensors"};
      x = batch.get<lamina::Batch<Input>>("x");
      if constexpr (Workload::classifies) y = batch.get<lamina::Labels>("y");
    }
    x_ = x.template to<Device>();
    y_ = y.to<Device>();
    start_ = model_.parameters();
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  double flops() const { return static_cast<double>(Workload::flops * x_.extent(0)); }
  lamina::Index parameters() const { return start_.size(); }
  float loss() const { return loss_; }

  // Returns the elements of every output, in evaluation mode.
  std::vector<float> logits() const {
    std::vector<float> all;
    const auto append = [&](const auto& output) {
      const auto copy = output.template to<lamina::Cpu>();
      all.insert(all.end(), copy.begin(), copy.end());
    };
    if constexpr (Workload::classifies) {
      append(model_.predict(x_));
    } else {
      std::apply([&](const auto&... each) { (append(each), ...); }, model_.predict(x_));
    }
    return all;
  }

  auto step() {
    if constexpr (Workload::classifies) {
      return trainer_.step(x_, y_);
    } else {
      return trainer_.step(x_);
    }
  }

  // Takes `count` steps and reads the last one's loss, which is the only wait for a GPU.
  float run(std::size_t count) {
    for (std::size_t i = 1; i < count; ++i) step();
    return loss_ = step();
  }

  // The time of a step in each run, for `seconds` and at least `least_runs` runs.
  std::vector<double> time(double seconds, std::size_t least_runs) {
    std::vector<double> times;
    const auto start = Clock::now();
    while (times.size() < least_runs || seconds_since(start) < seconds) {
      if (times.size() * steps_per_run % steps_between_rewinds == 0) rewind();
      const auto before = Clock::now();
      run(steps_per_run);
      times.push_back(seconds_since(before) / steps_per_run);
    }
    return times;
  }

 private:
  // Left alone, a model learns its one batch by heart, and then its gradients vanish.
  static constexpr std::size_t steps_between_rewinds = 20;
  static constexpr std::size_t steps_per_run = on_cpu ? 1 : steps_between_rewinds;

  void rewind() {
    lamina::copy(start_, model_.parameters());
    if constexpr (!on_cpu) static_cast<void>(lamina::sum(start_));  // waits for the copy to end
  }

  Model model_{lamina::Seed{1}};
  lamina::Trainer<Model, decltype(Workload::loss()), Optimizer, Policy> trainer_;
  lamina::Batch<Input, Device> x_;
  lamina::Batch<lamina::Shape<>, Device, lamina::Labels::Element> y_;
  lamina::Tensor<lamina::Shape<lamina::dynamic>, Device> start_;
  float loss_ = 0;
};

}  // namespace benchmarks
