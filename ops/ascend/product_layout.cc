#include "ops/ascend/product_layout.h"

#include <cmath>
#include <cstring>

#include "ops/ascend/codes.h"
#include "ops/spec/formats.h"

namespace oea::ascend {
namespace {

constexpr uint8_t kE8m0One = 127;

// Writes element `at` of the chip's array from element `index` of a grid, or `neutral` when the index is negative.
void put(Type type, void* bytes, int64_t at, Type source_type, const void* source, int64_t index, float neutral) {
  if (type == Type::int32) {
    static_cast<int32_t*>(bytes)[at] = static_cast<const int32_t*>(source)[index];
  } else if (type == Type::float8_e8m0fnu) {
    static_cast<uint8_t*>(bytes)[at] = index < 0 ? kE8m0One : static_cast<const uint8_t*>(source)[index];
  } else {
    const float value = index < 0 ? neutral : element_value(source_type, source, index);
    if (type == Type::float32) static_cast<float*>(bytes)[at] = value;
    if (type == Type::uint64) static_cast<uint64_t*>(bytes)[at] = pack_scale(value, 0);
    if (bit_width(type) == 16) static_cast<uint16_t*>(bytes)[at] = nearest_code(type, value);
  }
}

// One side of the product, as far as a call sees it.
struct Side {
  const MatmulDescriptor& product;
  const Shape& batch;  // what its grids count batches over
  int64_t lines;       // in each batch
  Slice slice;

  int64_t batch_at(int64_t position) const { return source_batch(batch, product.batch, slice.first + position); }
};

// A scale, zero point or bias, gathered into the chip's layout.
Argument gathered(const Side& side, const Grid& grid, const ScaleForm& form, int64_t group_k, float neutral) {
  if (!form) return {};
  const bool single = form.layout == ScaleForm::single;
  const int64_t batches = single ? 1 : side.slice.count;
  const int64_t cells = single ? 1 : ceil_div(side.lines, form.lines_per_value);
  const int64_t groups = form.grouped() ? ceil_div(side.product.k, group_k) : 1;
  const int64_t slots = form.layout == ScaleForm::mx_pairs ? round_up(groups, 2) : groups;

  Argument argument{form.type, shape_of(form, batches * side.lines, groups)};
  argument.sources[0] = grid.input;
  argument.fill = [=](Inputs inputs, void* bytes) {
    const void* source = inputs[grid.input].data;
    for (int64_t position = 0; position < batches; ++position) {
      const int64_t batch = side.batch_at(position);
      for (int64_t cell = 0; cell < cells; ++cell) {
        const int64_t line = position * cells + cell;
        for (int64_t group = 0; group < slots; ++group) {
          const int64_t source_group = grid.grouped() ? group * group_k / side.product.group_k : 0;
          const int64_t index =
              grid && group < groups ? grid.index(batch, cell * form.lines_per_value, source_group) : -1;
          const int64_t at = form.layout == ScaleForm::groups_by_lines ? group * cells + line : line * slots + group;
          put(form.type, bytes, at, grid.type, source, index, neutral);
        }
      }
    }
  };
  return argument;
}

// x1 or x2 in the format `to`, with each line's codes side by side unless `k_first`.
Argument codes(const Side& side, int slot, CodeLayout to, bool k_first, const Shape& shape) {
  const MatmulOperand& operand = slot == QuantMatmul::kX1 ? side.product.x1 : side.product.x2;
  const bool stored_k_first = operand.transposed == (slot == QuantMatmul::kX1);
  const int64_t k = side.product.k, rows = stored_k_first ? k : side.lines, columns = stored_k_first ? side.lines : k;

  Argument argument{to.format, shape, to.nz};
  argument.sources[0] = slot;
  if (stored_k_first == k_first && !operand.nz && !to.nz && side.slice.count == operand.batch.count()) {
    argument.kind = operand.format == to.format ? Argument::verbatim : Argument::as_int8;
  }
  argument.fill = [=, &operand](Inputs inputs, void* bytes) {
    const int64_t stride = to.count(side.lines, k) * bit_width(to.format) / 8;
    for (int64_t position = 0; position < side.slice.count; ++position) {
      copy_codes(inputs[slot].data, {operand.format, operand.nz}, side.batch_at(position), rows, columns,
                 stored_k_first != k_first, to, static_cast<char*>(bytes) + position * stride);
    }
  };
  return argument;
}

Argument x2_codes(Chip chip, const ProductForm& form, const MatmulDescriptor& product, Slice slice) {
  const int64_t n = product.n, k = product.k;
  const Side side{product, product.x2.batch, n, {slice.first, form.stacked ? slice.count : 1}};
  const bool k_first = !transposes_x2(*form.mode);
  const Shape shape = form.stacked ? Shape{slice.count, n, k} : k_first ? Shape{k, n / 8} : Shape{n, k};
  Argument x2 = codes(side, QuantMatmul::kX2, {form.x2, needs_nz(chip)}, k_first, shape);
  if (k_first) x2.type = Type::int32;  // A8W4 is recognized by this type
  if (!form.stacked) x2.part = side.batch_at(0);
  if (form.stacked && slice.count == product.x2.batch.count()) x2.part = -1;
  return x2;
}

// The kernels never read the x2Offset tensor, only the offset inside the scale.
void pack_output_offsets(const Side& side, Argument& scales) {
  const Grid &scale = side.product.x2.scale, &offset = side.product.out_offset;
  scales.sources[1] = offset.input;
  scales.fill = [=](Inputs inputs, void* bytes) {
    for (int64_t column = 0; column < side.lines; ++column) {
      const int64_t index = scale.index(side.batch_at(0), column);
      int shift = packed_offset(inputs[scale.input].as<uint64_t>()[index]);
      if (offset) {
        const float given = element_value(offset.type, inputs[offset.input].data, offset.index(0, column));
        shift = static_cast<int>(std::nearbyint(std::fmin(std::fmax(given, -256.f), 255.f)));
      }
      static_cast<uint64_t*>(bytes)[column] =
          pack_scale(element_value(scale.type, inputs[scale.input].data, index), shift);
    }
  };
}

Argument x1_scale(const Side& side, const ProductMode& mode, Inputs inputs) {
  const Grid& grid = side.product.x1.scale;
  Argument scale = gathered(side, grid, mode.x1_scale, mode.group_k, 1);
  // Scales as DynamicQuantV3 leaves them: one for each row of the call, or one in all.
  const bool plain = scale && grid.type == scale.type && !grid.grouped() && !mode.x1_scale.grouped() &&
                     side.slice.count == side.batch.count() && inputs[grid.input].shape.count() == scale.shape.count();
  if (plain) scale.kind = Argument::verbatim;
  return scale;
}

}  // namespace

uint64_t pack_scale(float scale, int offset) {
  uint32_t bits;
  std::memcpy(&bits, &scale, sizeof bits);
  return (bits & 0xFFFFE000u) | static_cast<uint64_t>(offset & 0x1FF) << 37 | uint64_t{1} << 46;
}

int64_t source_batch(const Shape& operand, const Shape& output, int64_t index) {
  if (operand.count() == 1) return 0;
  int64_t source = 0, stride = 1;
  for (int axis = -1; axis >= -operand.rank(); --axis) {
    source += index % output[axis] % operand[axis] * stride;
    index /= output[axis];
    stride *= operand[axis];
  }
  return source;
}

Shape shape_of(const ScaleForm& form, int64_t lines, int64_t groups) {
  const int64_t cells = ceil_div(lines, form.lines_per_value);
  const Shape shapes[] = {{1}, {cells}, {cells, 1}, {cells, groups}, {groups, cells}, {cells, ceil_div(groups, 2), 2}};
  return shapes[form.layout];
}

std::vector<Slice> slices_of(const ProductForm& form, const MatmulDescriptor& product) {
  const int64_t batches = product.batch.count();
  const bool batched_bias = form.bias != Type::none && product.bias.batch_stride != 0;
  const bool folds = product.x2.batch.count() == 1 && !batched_bias && form.mode->x1_scale.lines_per_value == 1;
  if (folds || form.stacked) return {{0, batches}};
  std::vector<Slice> slices(batches);
  for (int64_t batch = 0; batch < batches; ++batch) slices[batch].first = batch;
  return slices;
}

ProductArguments weight_arguments(Chip chip, const ProductForm& form, const MatmulDescriptor& product, Slice slice) {
  const ProductMode& mode = *form.mode;
  const Side side{product, product.x2.batch, product.n, {slice.first, 1}};
  ProductArguments arguments;
  const auto add = [&](int slot, const Grid& grid, const ScaleForm& layout, float neutral) -> Argument& {
    arguments[slot] = gathered(side, grid, layout, mode.group_k, neutral);
    arguments[slot].part = grid.batch_stride != 0 ? side.batch_at(0) : 0;
    return arguments[slot];
  };

  arguments[QuantMatmul::kX2] = x2_codes(chip, form, product, slice);
  // For int32 output the chip demands a scale and ignores it.
  Argument& scale = add(QuantMatmul::kX2Scale, form.out == Type::int32 ? Grid{} : product.x2.scale, mode.x2_scale, 1);
  if (form.out == Type::int8) pack_output_offsets(side, scale);
  add(QuantMatmul::kX2Offset, product.x2.zero_point, mode.x2_zero_point, 0);
  if (mode.y_offset) add(QuantMatmul::kYOffset, product.y_offset, {Type::float32}, 0);
  if (mode.y_scale) add(QuantMatmul::kYScale, product.y_scale, {Type::uint64}, 1).shape = {1, product.n};
  if (form.bias != Type::none) {
    const bool batched = product.bias.batch_stride != 0;
    const Side columns{product, batched ? product.batch : product.x2.batch, product.n, side.slice};
    Argument& bias = arguments[QuantMatmul::kBias] = gathered(columns, product.bias, {form.bias}, 0, 0);
    bias.part = batched ? slice.first : 0;
    if (bit_width(form.bias) == 16) bias.shape = {1, product.n};  // FP8 x FP4 wants it so
  }
  return arguments;
}

ProductArguments all_arguments(Chip chip, const ProductForm& form, const MatmulDescriptor& product, Inputs inputs,
                               Slice slice) {
  const Side side{product, product.x1.batch, product.m, slice};
  Shape shape = result_argument(form, product, slice).shape;
  shape[-1] = product.k;
  ProductArguments arguments = weight_arguments(chip, form, product, slice);
  arguments[QuantMatmul::kX1] = codes(side, QuantMatmul::kX1, {form.x1, false}, false, shape);
  arguments[QuantMatmul::kX1Scale] = x1_scale(side, *form.mode, inputs);
  return arguments;
}

Argument result_argument(const ProductForm& form, const MatmulDescriptor& product, Slice slice) {
  return {form.out,
          form.stacked ? Shape{slice.count, product.m, product.n} : Shape{slice.count * product.m, product.n}};
}

}  // namespace oea::ascend
