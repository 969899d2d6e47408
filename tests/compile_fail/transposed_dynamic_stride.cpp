// error: Transposed needs a stride of 1 along a dynamic axis
#include "lamina/layers/conv/convolution.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/graph.hpp"

using namespace lamina;

using Tied = Graph<Node<"encode", Conv1d<4, 3, Stride<2>>>, Node<"decode", Transposed<"encode">>>;

int main() { const Model<Tied, Shape<2, dynamic>> model; }
