// Compares the functions that move, pad, resize and index elements with PyTorch's. A linear
// function is followed by one that is not, so that its second derivative is more than zeros.
#include <cstdint>
#include <tuple>

#include "trace/operand_layouts.hpp"

namespace traced_rearrangements_test {

using namespace lamina;
using parity::arranged;

struct Rearrangements {
  static void list(auto& check, auto given, auto ids) {
    using enum PadMode;
    using Interpolation::bilinear, Interpolation::trilinear;
    const auto x = arranged(given);
    const auto wide = expand_as(slice<3, 0, 1>(x), x);
    const auto [left, right] = chunk<3, 3>(x);
    const Tensor<Shape<4>, support::Tested, std::int64_t> chosen{2, 0, 2, 2};
    check("unsqueeze", squeeze<1>(unsqueeze<1, -1>(x)));
    check("squeeze_all", squeeze(unsqueeze<2, 4>(x)));
    check("flatten", exp(flatten<1, 2>(x)));
    check("flatten_batch", exp(flatten<0, 1>(x)));
    check("unflatten_batch", unflatten<0, dynamic, 3>(flatten<0, 2>(x)));
    check("unflatten", unflatten<-1, dynamic, 2>(x));
    check("transpose", exp(transpose<1, -1>(x)));
    check("permute", flatten<1>(permute<0, 2, -1, 1>(x)));
    check("expand_as", exp(wide));
    check("flip", exp(flip<1, -1>(x)));
    check("select", exp(select<2, -1>(x)));
    check("slice", exp(slice<3, -3, 100, 2>(x)));
    check("slice_clamped", slice<2, -9, -1>(x));
    check("chunk", std::get<1>(chunk<2, 2>(x)));
    check("chunk_fewer", left * right);
    check("split", exp(std::get<1>(split<-1, 1, 2, 1>(x))));
    check("cat", exp(cat<3>(right, wide, left)));
    check("cat_promotes", cat<-1>(ids, left));
    check("stack", exp(stack<2>(left, right)));
    check("pad", exp(pad<1, -2, 0, 1>(x, {.value = 0.5})));
    check("pad_integers", pad<0, 1>(ids, {.value = -7}));
    check("reflect", exp(pad<3, -2, 1, 2>(x, {.mode = reflect})));
    check("replicate", exp(pad<-1, 2, 2, 0>(x, {.mode = replicate})));
    check("circular", exp(pad<2, -1, 1, 1>(x, {.mode = circular})));
    check("nearest", exp(interpolate<6, 3>(x)));
    check("bilinear", exp(interpolate<5, 3>(x, {.mode = bilinear})));
    check("corners", interpolate<1, 7>(x, {bilinear, true}));
    check("linear", interpolate<7>(flatten<2>(x), {.mode = Interpolation::linear}));
    check("trilinear", interpolate<3, 2, 5>(unsqueeze<1>(x), {.mode = trilinear}));
    check("gather", exp(gather<3>(x, ids)));
    check("gather_less", exp(gather<2>(x, ids)));
    check("gather_broadcast", exp(gather<3>(wide, cast<std::uint8_t>(ids))));
    check("gather_integers", gather<2>(ids, ids));
    check("index_select", exp(index_select<2>(x, chosen)));
    check("scatter_add", exp(scatter_add<3>(x, ids, wide)));
    check("scatter_less", exp(scatter_add<2>(wide, ids, x)));
    check("embedding", exp(embedding(ids, mean<0, 1>(x))));
    check("tril", exp(tril(x)));
    check("triu", triu(x, 2) + triu(x, -1));
  }
};

TEST_CASE("The functions that rearrange elements match PyTorch") {
  using Ids = Of<std::int32_t, Shape<2, 3, 2>>;
  parity::functions_in_each_layout<Rearrangements, Ids>("axis_functions/rearrangements");
}

}  // namespace traced_rearrangements_test
