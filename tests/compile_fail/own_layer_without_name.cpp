// error: layer_needs_a_name_and_no_data_members<Scale>
#include "lamina/layers/linear.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/graph.hpp"

using namespace lamina;

struct Scale {
  float factor;
};

using Net = Graph<Node<"body", Sequential<Linear<8>, Repeat<2, Scale>>>, Node<"scale", Scale>>;

int main() {
  const Model<Net, Shape<3>> model;
  model.predict(Batch<Shape<3>>(1));
}
