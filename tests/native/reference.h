// The operators as scalar loops, for finite inputs. They take the descriptors from ops/spec and nothing from ops/cpu.
#pragma once

#include "tests/native/calls.h"

namespace oea::test {

// A right value, and how far from it rounding may leave a result.
struct Bounded {
  double value = 0, error = 0;
};

// Each output's elements. Codes stand for their values, with eight in an int32 that DynamicQuantV3 made.
using Expected = std::vector<std::vector<Bounded>>;

Expected reference(const DynamicQuant& op, Inputs inputs);
Expected reference(const QuantMatmul& op, Inputs inputs);
Expected reference(const Elementwise& op, Inputs inputs);
Expected reference(const Normalize& op, Inputs inputs);
Expected reference(const Attention& op, Inputs inputs);

double value_at(const Tensor& tensor, int64_t index);

// Where element `index` of `shape` lies in an operand that broadcasts to it.
int64_t broadcast_index(const Shape& shape, int64_t index, const Shape& operand);

}  // namespace oea::test
