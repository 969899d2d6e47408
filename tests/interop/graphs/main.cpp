// Runs one random graph in every way that a model can, and compares the results with PyTorch's.
// usage: graphs SEED FOLDER      (check_graphs.py builds this program, and writes FOLDER's files)
#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <exception>
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "graph.hpp"

namespace graphs {

Image convolution(const Image& x) { return layer<"convolution", Conv2d<4, 3, Padding<1>>>(x); }
Image normed_convolution(const Image& x) {
  using Normed = Sequential<Conv2d<4, 3, Padding<1>>, BatchNorm2d<>, Tanh>;
  return layer<"normed_convolution", Normed>(x);
}
Image batch_norm(const Image& x) { return layer<"batch_norm", BatchNorm2d<>>(x); }
Image layer_norm(const Image& x) { return layer<"layer_norm", LayerNorm<>>(x); }
Image rectifier(const Image& x) { return layer<"rectifier", ReLU>(x); }
Image softmax_of_channels(const Image& x) { return layer<"softmax_of_channels", Softmax<>>(x); }
Image linear_of_rows(const Image& x) { return layer<"linear_of_rows", Linear<6>>(x); }
Pooled max_pool(const Image& x) { return layer<"max_pool", MaxPool2d<2>>(x); }
Pooled average_pool(const Image& x) { return layer<"average_pool", AvgPool2d<2>>(x); }
#if !defined(GRAPHS_ARE_DYNAMIC)
Vector head(const Image& x) { return layer<"head", Sequential<Flatten, Linear<6>>>(x); }
Vector dense(const Vector& x) { return layer<"dense", Sequential<Linear<6>, Sigmoid>>(x); }
#endif

namespace {

// The two sides differ only by rounding, since graph.py keeps every value moderate. This is a share
// of the tensor's largest magnitude, or of 1 if that is larger.
constexpr double tolerance = 1e-10;
constexpr int batches = 3;

std::map<int, Forward>& all_graphs() {
  static std::map<int, Forward> graphs;
  return graphs;
}

Forward chosen = nullptr;

struct Chosen {
  template <class X>
  static Outputs forward(const X& image, const auto& vector, const auto& label) {
    // The other instantiation only asks for the outputs' shapes.
    if constexpr (std::same_as<X, Image>) return chosen(image, vector, label);
    return {};
  }
};

using Tested = Model<
    Chosen,
    Inputs<Named<"image", ImageSample>, Named<"vector", VectorSample>, Named<"label", LabelSample>>,
    Device, double>;

template <class Sample>
using Reals = Batch<Sample, Cpu, double>;
using Samples = std::tuple<Reals<ImageSample>, Reals<VectorSample>, Labels>;

// Holds one batch and PyTorch's results for it, and prints each result that differs.
class Trial {
 public:
  explicit Trial(const std::filesystem::path& path) : file_(path), name_(path.stem().string()) {}

  bool passed() const { return passed_; }

  void predict(const Tested& model) { compare_outputs("predict", "eval", model.predict(inputs_)); }

  // The batch must have one sample.
  void use_predictor([[maybe_unused]] const Tested& model) {
#if !defined(LAMINA_WITH_CUDA)
    auto outputs = output_gradients_;
    auto& [a, b, c, d] = outputs;
    const auto& [image, vector, label] = inputs_;
    Predictor{model}(image[0], vector[0], label[0], a[0], b[0], c[0], d[0]);
    compare_outputs("Predictor", "eval", outputs);
#endif
  }

  // The model is a copy, since a pass changes batch norm's statistics.
  void train(const std::string& how, Tested model, bool input_gradient,
             const std::string& frozen = "") {
    if (!frozen.empty()) model.freeze(frozen);
    auto pass = model.forward(inputs_, {.input_gradient = input_gradient});
    compare_outputs(how, "train", pass.output());
    model.backward(pass, output_gradients_);
    for (const std::string& name : parameter_names(model)) {
      if (name != frozen) compare(how, "gradient." + name, get_gradient(model, name));
    }
    if (!input_gradient) return;
    compare(how, "gradient.image", gradient_of_input<0>(pass));
    compare(how, "gradient.vector", gradient_of_input<1>(pass));
  }

  // A loss that is a function gives the same gradients, divided by the batch size. Micro-batches
  // must not change them, unless the trainer refuses the model.
  void step(Tested model, Index micro_batches) {
    const FunctionLoss projection{[](auto outputs, auto targets) {
      const auto& [a, b, c, d] = outputs;
      const auto& [s, t, u, v] = targets;
      return sum<1, 2, 3>(a * s) + sum<1>(b * t + c * u) + sum<1>(d * v);
    }};
    try {
      Trainer{model, projection, SGD{}}.step(inputs_, output_gradients_,
                                             {.micro_batches = micro_batches});
    } catch (const Error& error) {
      if (micro_batches > 1 && says(error, "depends on the whole batch")) return;
      throw;
    }
    const std::string how = "a step with " + std::to_string(micro_batches) + " micro-batches";
    for (const std::string& name : parameter_names(model)) {
      compare(how, "gradient." + name, get_gradient(model, name) * std::get<2>(inputs_).size());
    }
  }

 private:
  static bool says(const Error& error, std::string_view words) {
    return std::string_view{error.what()}.find(words) != std::string_view::npos;
  }

  template <std::size_t N>
  std::tuple_element_t<N, Samples> gradient_of_input(const Tested::Pass& pass) const {
    try {
      return pass.input_gradient<N>().template to<Cpu>();
    } catch (const Error& error) {
      if (!says(error, "no output depends")) throw;
      return std::get<N>(inputs_) * 0;
    }
  }

  void compare_outputs(const std::string& how, const std::string& mode, const auto& outputs) {
    int i = 0;
    const auto one = [&](const auto& y) { compare(how, mode + "." + std::to_string(i++), y); };
    std::apply([&](const auto&... each) { (one(each), ...); }, outputs);
  }

  void compare(const std::string& how, const std::string& key, const auto& result) {
    const auto ours = result.template to<Cpu>();
    const auto theirs = file_.get<Reals<Shape<>>>(key);
    if (ours.size() != theirs.size()) throw Error(key + " has another size than PyTorch's");
    double scale = 1;
    for (const double element : theirs) scale = (std::max)(scale, std::abs(element));
    for (Index i = 0; i < ours.size(); ++i) {
      if (std::abs(ours.data()[i] - theirs(i)) <= tolerance * scale) continue;
      std::cout << name_ << ", " << how << ": element " << i << " of " << key << " is "
                << ours.data()[i] << ", and " << theirs(i) << " in PyTorch\n";
      passed_ = false;
      return;
    }
  }

  SafeTensorsFile file_;
  std::string name_;
  Samples inputs_{file_.get<Reals<ImageSample>>("image"), file_.get<Reals<VectorSample>>("vector"),
                  file_.get<Labels>("label")};
  std::tuple<Reals<ImageSample>, Reals<VectorSample>, Reals<VectorSample>, Reals<RestSample>>
      output_gradients_{
          file_.get<Reals<ImageSample>>("seed.0"), file_.get<Reals<VectorSample>>("seed.1"),
          file_.get<Reals<VectorSample>>("seed.2"), file_.get<Reals<RestSample>>("seed.3")};
  bool passed_ = true;
};

bool check(int seed, const std::filesystem::path& folder) {
  chosen = all_graphs().at(seed);
  Tested model;
  const std::vector<std::string> names = parameter_names(model);
  if (!names.empty() || !buffer_names(model).empty()) load(model, folder / "weights.safetensors");

  const bool has_batch_norm = std::ranges::any_of(
      buffer_names(model), [](const std::string& name) { return name.ends_with("running_mean"); });

  bool passed = true;
  for (int batch = 0; batch < batches; ++batch) {
    Trial trial{folder / ("batch_" + std::to_string(batch) + ".safetensors")};
    trial.predict(model);
    if (batch == 0) trial.use_predictor(model);
    trial.train("training with the inputs' gradients", model, true);
    if (batch != 0) trial.train("training", model, false);
    if (batch == 1 && !names.empty()) {
      const std::string& frozen = names[static_cast<std::size_t>(seed) % names.size()];
      trial.train("training with " + frozen + " frozen", model, false, frozen);
      trial.step(model, 1);
      // Batch norm is meant to see one micro-batch at a time.
      if (!has_batch_norm) trial.step(model, 2);
    }
    passed = passed && trial.passed();
  }
  return passed;
}

}  // namespace

bool add_graph(int seed, Forward forward) { return all_graphs().emplace(seed, forward).second; }

}  // namespace graphs

int main(int argc, char** argv) try {
  if (argc != 3) return 2;
  std::cout.precision(14);
  return graphs::check(std::stoi(argv[1]), argv[2]) ? 0 : 1;
} catch (const std::exception& error) {
  std::cout << "error: " << error.what() << '\n';
  return 1;
}
