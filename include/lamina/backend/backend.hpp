// The operations, with every back end that this build has.
#pragma once

#include "lamina/backend/cpu/elementwise.hpp"
#include "lamina/backend/cpu/matrices.hpp"
#include "lamina/backend/operations.hpp"
