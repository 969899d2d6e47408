// A workload's Predictor and one sample for it.
#pragma once

#include <filesystem>
#include <lamina/lamina.hpp>
#include <vector>

namespace benchmarks {

template <class Workload>
class Prediction {
  using Input = typename Workload::Input;
  using Model = lamina::Model<typename Workload::Net, Input>;

 public:
  // The weights and the batch's first sample are read from `folder`, or are random if it is empty.
  explicit Prediction(const std::filesystem::path& folder) : predictor_{model_from(folder)} {
    if (folder.empty()) {
      lamina::fill_normal(x_, lamina::Seed{2});
    } else {
      x_ = lamina::SafeTensorsFile{folder / "batch.safetensors"}.get<lamina::Batch<Input>>("x");
    }
    run();
  }

  void run() { predictor_(x_.span().first(Input::size), logits_); }
  const std::vector<float>& logits() const { return logits_; }

 private:
  static Model model_from(const std::filesystem::path& folder) {
    Model model{lamina::Seed{1}};
    if (!folder.empty()) lamina::load(model, folder / "weights.safetensors");
    return model;
  }

  lamina::Predictor<Model> predictor_;
  lamina::Batch<Input> x_ = lamina::Batch<Input>(1);
  std::vector<float> logits_ = std::vector<float>(Model::Output::size);
};

}  // namespace benchmarks
