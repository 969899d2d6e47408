// Defines the modes that time a model's predictions and its training step.
#pragma once

#include <array>
#include <lamina/lamina.hpp>
#include <memory>
#include <string>
#include <vector>

#include "../worker.hpp"

namespace benchmarks {

template <class M>
auto predictor_for(const M& model, lamina::Quantization quantization) {
  const lamina::PredictorOptions options{.threads = lamina::get_num_threads(),
                                         .quantization = quantization};
  return std::make_shared<lamina::Predictor<M>>(model, options);
}

// Times a Predictor that writes into the caller's memory. Each input is a batch of one sample.
template <class M>
Mode predictor_mode(const M& model, lamina::Quantization quantization, const auto&... inputs) {
  const auto predictor = predictor_for(model, quantization);
  const auto output = std::make_shared<std::vector<float>>(M::Output::size);
  const auto call = [=] { (*predictor)(inputs..., *output); };
  call();
  return repeating(*output, call);
}

// Times `predict` of a Model or of a Predictor.
template <class M>
Mode predict_mode(const std::shared_ptr<M>& model, const auto& batch) {
  return repeating(model->predict(batch), [=] { static_cast<void>(model->predict(batch)); });
}

// Times a step of SGD with a cross-entropy loss. The rate is too low for the model to learn its one
// batch by heart, after which the gradients would vanish.
template <class M>
Mode training_mode(const std::shared_ptr<M>& model, const auto& batch, lamina::Index samples) {
  using namespace lamina;
  Labels labels(samples);
  for (Index i = 0; i < samples; ++i) labels(i) = i % M::Output::size;
  const std::string logits = json_field("logits", model->predict(batch));
  using Training = Trainer<M, CrossEntropyLoss, SGD>;
  const auto trainer = std::make_shared<Training>(*model, CrossEntropyLoss{}, SGD{.lr = 1e-3});
  // The trainer refers to the model, so this keeps both alive.
  const auto step = [model, trainer, batch, labels] { return float{trainer->step(batch, labels)}; };
  const std::array losses{step(), step(), step()};
  return {logits + ',' + json_field("losses", losses), [step](double seconds) {
            float loss = 0;
            const auto times = time_calls([&] { loss = step(); }, seconds);
            return json_field("times", times) + R"(,"loss":)" + std::to_string(loss);
          }};
}

}  // namespace benchmarks
