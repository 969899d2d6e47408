// Runs an imported network on batches that Python has written, for `lamina-import --check`.
#pragma once

#include <exception>
#include <filesystem>
#include <fstream>
#include <functional>
#include <lamina/lamina.hpp>
#include <string>
#include <tuple>
#include <utility>

namespace checking {

// `BatchOf<Input, Scalar>::read` returns a batch of an input from the tensors "0", "1" and so on.
template <class Sample, class Scalar>
struct BatchOf {
  static auto read(const lamina::SafeTensorsFile& file, int position = 0) {
    return file.get<lamina::Batch<Sample, lamina::Cpu, Scalar>>(std::to_string(position));
  }
};
template <class Element, class Sample, class Scalar>
struct BatchOf<lamina::Of<Element, Sample>, Scalar> : BatchOf<Sample, Element> {};
template <class... Entries, class Scalar>
struct BatchOf<lamina::Inputs<Entries...>, Scalar> {
  static auto read(const lamina::SafeTensorsFile& file) {
    return [&]<int... Positions>(std::integer_sequence<int, Positions...>) {
      return std::tuple{BatchOf<typename Entries::Field, Scalar>::read(file, Positions)...};
    }(std::make_integer_sequence<int, sizeof...(Entries)>{});
  }
};

// Writes a tensor's rank, its extents and its elements, all as `double`.
void write(std::ofstream& file, const lamina::concepts::Tensor auto& tensor) {
  const auto put = [&](auto number) {
    const auto wide = static_cast<double>(number);
    file.write(reinterpret_cast<const char*>(&wide), sizeof wide);
  };
  put(tensor.extents().size());
  for (const auto extent : tensor.extents()) put(extent);
  for (const auto element : tensor) put(element);
}
template <class... Tensors>
void write(std::ofstream& file, const std::tuple<Tensors...>& tensors) {
  std::apply([&](const auto&... each) { (checking::write(file, each), ...); }, tensors);
}

using Prediction = std::function<void(const lamina::SafeTensorsFile&, std::ofstream&)>;

// For each file `N.in` in the folder, this writes the outputs to `N.out`, or an error to `N.error`.
inline void for_each_batch(const std::string& folder, const Prediction& predict) {
  for (int number = 0;; ++number) {
    const std::string stem = folder + "/" + std::to_string(number);
    if (!std::filesystem::exists(stem + ".in")) break;
    try {
      std::ofstream file{stem + ".out", std::ios::binary};
      predict(lamina::SafeTensorsFile{stem + ".in"}, file);
    } catch (const std::exception& error) {
      std::ofstream{stem + ".error"} << error.what();
    }
  }
}

template <class Network, class Input, class Scalar>
void run(const char* weights, const char* folder) {
  for_each_batch(folder, [weights](const lamina::SafeTensorsFile& batch, std::ofstream& file) {
    lamina::Model<Network, Input, lamina::Cpu, Scalar> model;
    lamina::load(model, weights);
    checking::write(file, model.predict(BatchOf<Input, Scalar>::read(batch)));
  });
}

}  // namespace checking
