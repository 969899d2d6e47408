// Includes the in-memory data sets, subsets, masks and augmentation. Start with dataset.hpp, which
// says what a data set is. The readers of files are in io/.
#pragma once

#include "lamina/data/byte_dataset.hpp"
#include "lamina/data/masks.hpp"
#include "lamina/data/ragged_dataset.hpp"
#include "lamina/data/subset.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "lamina/data/transforms/augment.hpp"
#include "lamina/data/transforms/normalize.hpp"
#include "lamina/data/transforms/random_affine.hpp"
#include "lamina/data/transforms/random_crop.hpp"
#include "lamina/data/transforms/random_erasing.hpp"
#include "lamina/data/transforms/random_flips.hpp"
