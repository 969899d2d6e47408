// error: fit_standardize needs a model with a Standardize layer
#include "lamina/lamina.hpp"

using namespace lamina;

int main() {
  Model<Linear<2>, Shape<3>> model;
  fit_standardize(model, TensorDataset{Batch<Shape<3>>(1), Labels(1)});
}
