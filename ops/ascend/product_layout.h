// From any product that a mode fits to the arguments of the chip's calls. Nothing here touches a device.
#pragma once

#include <vector>

#include "ops/ascend/argument.h"
#include "ops/spec/chips.h"

namespace oea::ascend {

// The batches of the output that one call computes.
struct Slice {
  int64_t first = 0, count = 1;
};

// One call when the batches can be stacked or folded into m, else one for each batch.
std::vector<Slice> slices_of(const ProductForm& form, const MatmulDescriptor& product);

// By input slot. They refer to `product`, which must outlive them.
using ProductArguments = std::array<Argument, QuantMatmul::kBias + 1>;

// Those that belong to x2 and the bias, which need no m.
ProductArguments weight_arguments(Chip chip, const ProductForm& form, const MatmulDescriptor& product, Slice slice);
ProductArguments all_arguments(Chip chip, const ProductForm& form, const MatmulDescriptor& product, Inputs inputs,
                               Slice slice);
Argument result_argument(const ProductForm& form, const MatmulDescriptor& product, Slice slice);

Shape shape_of(const ScaleForm& form, int64_t lines, int64_t groups);

inline bool transposes_x2(const ProductMode& mode) { return !mode.y_offset; }
inline bool needs_nz(Chip chip) { return chip == Chip::a310p; }

// The chip's 64-bit scale: 19 bits of a float, and the offset of an int8 output.
uint64_t pack_scale(float scale, int offset);

// The index into an operand's batches that broadcasts to batch `index` of the output.
int64_t source_batch(const Shape& operand, const Shape& output, int64_t index);

}  // namespace oea::ascend
