// Compares functions along dynamic axes with PyTorch's, at several lengths, traced and on tensors.
// Which function a model computes is decided at run time, so one Model type serves them all.
#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/trace/grad.hpp"
#include "support/operands.hpp"

namespace dynamic_functions_test {

using namespace lamina;
using namespace support;
using support::operands::tensor_of;

using Sequences = Batch<Shape<dynamic, 3>, Tested, double>;
using Rows = Batch<Shape<dynamic>, Tested, double>;

// Lists the functions. `on(name)` says whether to compute one, and `give` takes its result.
template <class X>
void list(const X& x, const auto& on, const auto& give) {
  const auto table = tensor_of<Shape<4, 3>, double>({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {0, -1, -2}});
  const auto turned = transpose<1, 2>(x);
  const auto scores = matmul(x, turned);
  const auto steps = flatten(positions<1>(x));
  if (on("shift")) give(slice<1, 1>(x) - slice<1, 0, -1>(x));
  if (on("first")) give(slice<1, 0, 3>(x));
  if (on("last")) give(slice<1, -3, to_end>(x));
  if (on("newest")) give(x * slice<1, -1>(x));
  if (on("inner")) give(slice<1, -4, -1, 2>(x));
  if (on("crossing")) give(slice<1, -3, 3>(x));
  if (on("stepped")) give(slice<1, 1, 1 << 30, 2>(x));
  if (on("select")) give(select<1, -2>(x) * select<1, 0>(x));
  if (on("chunk")) give(std::get<2>(chunk<1, 3>(x)));
  if (on("halves")) give(cat<1>(-std::get<0>(chunk<1, 2>(x)), std::get<1>(chunk<1, 2>(x))));
  if (on("split")) give(std::get<1>(split<1, 1, 3>(x)));
  if (on("constant")) give(pad<2, -1>(turned));
  if (on("cropped")) give(pad<-1, -1>(turned));
  if (on("reflect")) give(pad<2, 1>(turned, {.mode = PadMode::reflect}));
  if (on("replicate")) give(pad<2, -1>(turned, {.mode = PadMode::replicate}));
  if (on("circular")) give(pad<1, 2>(turned, {.mode = PadMode::circular}));
  if (on("pairs")) give(sum<2>(unflatten<1, dynamic, 2>(x)));
  if (on("product_in_pairs")) give(amax<2>(unflatten<1, dynamic, 2>(flatten<1>(scores))));
  if (on("roll")) give(x * cat<1>(slice<1, -2>(x), slice<1, 0, -2>(x)));
  if (on("gate")) {
    const auto [value, gate] = chunk<1, 2>(flatten<1>(scores));
    give(value * sigmoid(gate));
  }
  if (on("reshape_as")) give(reshape_as(turned, x));
  if (on("unflatten_as")) give(unflatten_as<1, 1, 2>(cumsum<1>(flatten<1>(scores)), scores));
  if (on("narrow_as")) give(x + narrow_as<0, 1>(table, x));
  if (on("static_length")) give(slice<1, 1, 9>(x * unsqueeze<0>(table)));
  if (on("mask")) give(where(unsqueeze<1>(steps) >= unsqueeze<0>(steps), scores, -1));
  if (on("triangle")) give(matmul(triu(scores, 1), x));
  if (on("var")) give(var<1>(x, {.correction = 0}));
  if (on("gather")) give(gather<2>(x, unsqueeze<2>(argmax<2>(slice<1, 1>(x)))));
  if (on("scatter_add")) give(scatter_add<1>(select<2, 0>(x), argmax<2>(scores), select<2, 1>(x)));
  if (on("index_select")) give(index_select<1>(x, flip<0>(steps)));
  if (on("cross_entropy"))
    give(cross_entropy(scores, argmax<2>(scores), {.label_smoothing = 0.25}));
  if constexpr (!concepts::Tensor<X>) {
    if (on("grad")) give(grad(mean<1>(sin(slice<1, 1>(x) * flip<1>(slice<1, 0, -1>(x)))), x));
    if (on("noise")) give(x * 0 + rand_like(x));
    if (on("batch_of_lower_rank")) give(sum<2>(x) - sum<1, 2>(x));
    if (on("two_batches")) give(matmul(sum<1>(x), transpose(sum<1>(x))) - sum<1, 2>(x));
    if (on("twice_as_long")) give(x + cat<1>(x, x));
    if (on("part_of_batch")) give(slice<0, 1>(x));
    if (on("padded_batch")) give(pad<0, 0, 0, 0, 1, 0>(x));
  }
}

std::string chosen;
bool is_chosen(std::string_view name) { return name == chosen; }

struct Chosen {
  static auto forward(auto x) {
    auto rows = flatten<1>(x);
    list(x, is_chosen, [&](const auto& y) { rows = flatten<1>(y); });
    return rows;
  }
};

auto model_of(std::string_view function) {
  chosen = function;
  return Model<Chosen, Shape<dynamic, 3>, Tested, double>{};
}

// This holds PyTorch's tensors for one length.
class Expected {
 public:
  Expected(const SafeTensorsFile& file, Index length)
      : file_(file), prefix_(detail::text("lengths/", length, '/')) {}

  bool has(const std::string& key) const { return file_.contains(prefix_ + key); }
  std::vector<Index> shape(const std::string& key) const { return file_.shape(prefix_ + key); }
  Sequences sequences(const std::string& key) const { return file_.get<Sequences>(prefix_ + key); }

  bool matches(const std::string& key, const Elements& actual) const {
    const std::size_t rank = shape(key).size();
    const Elements wanted =
        rank == 2 ? elements(file_.get<Rows>(prefix_ + key))
                  : elements(file_.get<Batch<Shape<dynamic, dynamic>, Cpu, double>>(prefix_ + key));
    return std::ranges::equal(actual, wanted,
                              [](double a, double b) { return std::abs(a - b) <= 1e-12; });
  }

 private:
  const SafeTensorsFile& file_;
  std::string prefix_;
};

TEST_CASE("Functions along a dynamic axis match PyTorch at every length") {
  // The file has the case "dynamic_functions/lengths".
  const SafeTensorsFile file{LAMINA_FIXTURES "/pytorch_dynamic_functions.safetensors"};
  std::vector<std::string> functions{"grad"};
  const auto note = [&](std::string_view name) { return functions.emplace_back(name).empty(); };
  list(Sequences(1, 1), note, [](const auto& /*y*/) {});

  for (const std::string& function : functions) {
    auto model = model_of(function);
    CHECK(model.predict(Sequences(0, 4)).size() == 0);
    CHECK(model.predict(Sequences()).size() == 0);
    for (const Index length : {4, 1, 7, 2}) {
      INFO(function << " at the length " << length);
      const Expected expected{file, length};
      const Sequences x = expected.sequences("input");
      Elements at_once;
      std::vector<Index> extents;
      const auto run_at_once = [&] {
        list(x, is_chosen, [&](const auto& y) {
          at_once = elements(y);
          for (const Index extent : y.extents()) extents.push_back(extent);
        });
      };
      if (!expected.has(function)) {
        CHECK_THROWS_AS(model.predict(x), Error);
        if (function != "grad") CHECK_THROWS_AS(run_at_once(), Error);
        continue;
      }
      CHECK(expected.matches(function, elements(model.predict(x))));
      auto pass = model.forward(x, {.input_gradient = true});
      model.backward(pass, Rows(pass.output()));
      CHECK(expected.matches(function + "'", elements(pass.input_gradient())));
      if (function == "grad") continue;
      run_at_once();
      CHECK(extents == expected.shape(function));
      CHECK(expected.matches(function, at_once));
    }
  }
}

TEST_CASE("A length that a function cannot take is refused with both extents") {
  const auto error_of = [](std::string_view function, Index length) {
    return model_of(function).predict(Sequences(2, length));
  };
  CHECK_THROWS_WITH(error_of("select", 1),
                    Contains("select needs axis 1 to have an extent of at least 2, but got 1"));
  CHECK_THROWS_WITH(error_of("narrow_as", 5),
                    Contains("narrow_as needs axis 0 to have an extent of at least 5, but got 4"));
  CHECK_THROWS_WITH(error_of("split", 5), Contains("split needs") && Contains("5 and 4"));
  CHECK_THROWS_WITH(error_of("product_in_pairs", 3),
                    Contains("unflatten needs") && Contains("9 and 8"));
}

TEST_CASE("The constructor refuses the uses of the batch that the compiler cannot see") {
  CHECK_THROWS_WITH(model_of("batch_of_lower_rank"),
                    Contains("operator- cannot broadcast the shapes [batch, length0] and [batch]"));
  CHECK_THROWS_WITH(model_of("two_batches"), Contains("it has the batch and fewer axes"));
  CHECK_THROWS_WITH(model_of("part_of_batch"), Contains("slice cannot work along the batch"));
  CHECK_THROWS_WITH(model_of("padded_batch"), Contains("pad cannot work along the batch"));
}

TEST_CASE("The constructor refuses extents that can never be equal") {
  CHECK_THROWS_WITH(model_of("twice_as_long"),
                    Contains("[batch, length0, 3] and [batch, 2 length0, 3]"));
}

TEST_CASE("A sample's random numbers along a dynamic axis do not depend on the batch size") {
  const auto model = model_of("noise");
  const Rows three = model.predict(Sequences(3, 50));
  CHECK(model.predict(Sequences(2, 50)) == three.slice(0, 2));
  CHECK(three[0] != three[1]);
  CHECK(std::abs(mean(three) - 0.5) < 0.05);
}

TEST_CASE("No dynamic extent of a tensor stretches") {
  const Sequences one(2, 1);
  const Sequences five(2, 5);
  const Tensor<Shape<1, 5, 1>, Tested, double> column;
  CHECK((five + column).extents() == five.extents());
  CHECK_THROWS_WITH(one + column, Contains("[2, 1, 3] to [2, 5, 3]"));
  CHECK_THROWS_WITH(five * one[0], Contains("[1, 3] to [2, 5, 3]"));
  CHECK_THROWS_WITH(matmul(unsqueeze<2>(one), unsqueeze<3>(five)), Contains("never stretches"));
}

}  // namespace dynamic_functions_test
