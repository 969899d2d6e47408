// Compares the matrix products and the convolutions with PyTorch's.
#include "trace/operand_layouts.hpp"

namespace traced_products_test {

using namespace lamina;
using parity::arranged;
using parity::Picture;

struct Products {
  static void list(auto& check, auto given, auto other) {
    const auto x = arranged(given);
    const auto y = arranged(other);
    const auto sample = sum<0>(y);
    const auto matrix = select<0, 1>(sample);
    const auto row = select<0, 0>(matrix);
    const auto column = select<1, 1>(matrix);
    const auto filters = unflatten<2, 2, 2>(transpose<0, 1>(sample));
    check("stacks", matmul(x, transpose<2, 3>(y)));
    check("one_right", matmul(x, transpose(matrix)));
    check("one_left", matmul(transpose(matrix), x));
    check("stretched", matmul(transpose<2, 3>(slice<1, 0, 1>(x)), y));
    check("lower_rank", matmul(x, transpose<1, 2>(sample)));
    check("outer", matmul(slice<3, 0, 1>(x), slice<2, 1, 2>(y)));
    check("broadcast", matmul(expand_as(slice<3, 0, 1>(x), x), transpose<2, 3>(y)));
    check("vector_right", matmul(x, row));
    check("vector_left", matmul(column, x));
    check("dot", matmul(row, sum<0, 1, 2>(x) / 4));
    check("linear", linear(x, matrix, column));
    check("linear_vector", linear(row, matrix));
    check("conv2d", conv2d<Padding<1>, Stride<2>>(x, filters, column));
    check("conv2d_same", conv2d<SamePadding, Groups<2>>(x, unsqueeze<1>(sample)));
    check("conv1d", conv1d<Dilation<2>>(flatten<2>(x), flatten<2>(filters), column));
  }
};

TEST_CASE("The products match PyTorch") {
  parity::functions_in_each_layout<Products, Picture>("axis_functions/products");
}

}  // namespace traced_products_test
