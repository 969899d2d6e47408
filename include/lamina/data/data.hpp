// Data sets, their parts and their augmentation.
#pragma once

#include "lamina/data/augment.hpp"
#include "lamina/data/byte_dataset.hpp"
#include "lamina/data/normalize.hpp"
#include "lamina/data/random_affine.hpp"
#include "lamina/data/random_crop.hpp"
#include "lamina/data/random_erasing.hpp"
#include "lamina/data/random_flips.hpp"
#include "lamina/data/subset.hpp"
#include "lamina/data/tensor_dataset.hpp"
