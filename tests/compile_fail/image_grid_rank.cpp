// error: save_image_grid needs a tensor of shape (N, C, H, W) or (N, H, W)
// shows: Shape<10, 784>
#include "lamina/io/plots/image_grid.hpp"

using namespace lamina;

void f(const Tensor<Shape<10, 784>>& weight) { save_image_grid(weight, "filters.png"); }
