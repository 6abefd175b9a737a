#include "ops/spec/grids.h"

#include "ops/spec/checks.h"

namespace oea {
namespace {

constexpr int64_t kMxGroup = 32, kVendorBlock = 128;

class LayoutReader {
 public:
  LayoutReader(Layout& layout, const Matrix& matrix, Inputs inputs)
      : layout_(layout), grid_(layout.grid), shape_(*layout.shape), matrix_(matrix), inputs_(inputs) {}

  void read() {
    layout_.paired = is_paired(grid_.type, shape_);
    if (shape_.count() == 1) return;
    if (shape_.rank() == 1) return read_vector();
    if (too_little_known()) return leave_open();
    if (!layout_.paired && matrix_.is_x1 && read_tokens()) return;
    read_matrix();
  }

 private:
  // Some shapes can be read in several ways, and only the sizes choose among them.
  bool too_little_known() const {
    if (!shape_.ranked() || !matrix_.batch.ranked() || may_be_single(shape_)) return true;
    if (grid_.type == Type::float8_e8m0fnu && shape_[-1] == kUnknown) return true;
    const bool sized = shape_.known() && matrix_.lines != kUnknown && matrix_.k != kUnknown;
    return matrix_.transposed && !sized;
  }

  void leave_open() {
    grid_.line_stride = kUnknown;
    layout_.groups = kUnknown;
  }

  [[noreturn]] void refuse_shape() const {
    const Dim lines{matrix_.lines};
    if (layout_.paired) {
      refuse(layout_.name, " has shape ", shape_, "; expected E8M0 scales in pairs, ",
             groups_first_by_flag() ? "[ceil(groups / 2), " : "[", matrix_.is_x1 ? "m" : "n",
             groups_first_by_flag() ? ", 2]" : ", ceil(groups / 2), 2]", " with ", matrix_.is_x1 ? "m" : "n", " = ",
             lines, ", alone or after the batch ", matrix_.batch);
    }
    if (matrix_.is_x1) {
      refuse(layout_.name, " has shape ", shape_, "; expected one element, [m] = [", lines, "], or the batch ",
             matrix_.batch, " of x1 followed by [m] or ", matrix_.transposed ? "[groups, m]" : "[m, groups]");
    }
    refuse(layout_.name, " has shape ", shape_, "; expected one element, [n] = [", lines, "], or the batch ",
           matrix_.batch, " of x2 followed by ", matrix_.transposed ? "[n, groups] or [groups, n]" : "[groups, n]");
  }

  bool may_be_flattened_tokens(int64_t dim) const {
    return matrix_.is_x1 && may_equal(dim, dim_product(matrix_.batch.count(), matrix_.lines));
  }

  void read_vector() {
    grid_.line_stride = 1;
    if (may_equal(shape_[0], matrix_.lines)) return;
    if (!may_be_flattened_tokens(shape_[0])) refuse_shape();
    grid_.batch_stride = matrix_.lines;
  }

  // [batch..., m]
  bool read_tokens() {
    if (shape_.rank() != matrix_.batch.rank() + 1 || !may_equal(shape_[-1], matrix_.lines)) return false;
    const Shape batch = shape_.without_last();
    const bool per_batch = may_equal(batch, matrix_.batch);
    if (!per_batch && !may_be_single(batch)) return false;
    grid_.line_stride = 1;
    grid_.batch_stride = per_batch ? matrix_.lines : 0;
    return true;
  }

  bool groups_first_by_flag() const { return matrix_.is_x1 == matrix_.transposed; }

  bool may_be_blocks(int64_t values, int64_t groups) const {
    if (matrix_.block_lines != 0) return matrix_.block_lines > 1;
    const bool vendor_k = matrix_.block_k == 0 || matrix_.block_k == kVendorBlock;
    return vendor_k && matrix_.lines % kVendorBlock == 0 && values == matrix_.lines / kVendorBlock &&
           groups == ceil_div(matrix_.k, kVendorBlock);
  }

  // A scale is transposed with its operand. Two forms that have a value for each line may also stay as they are.
  bool groups_first(int64_t rows, int64_t columns) const {
    if (!matrix_.transposed || layout_.paired) return groups_first_by_flag();
    if (matrix_.is_x1) return rows != matrix_.lines || columns != 1 || may_be_blocks(columns, rows);
    if (columns != matrix_.lines || may_be_blocks(rows, columns)) return false;
    return rows != matrix_.lines || inputs_[QuantMatmul::kX2Offset];  // the vendor's A4W4 keeps [groups, n]
  }

  // [batch..., lines, groups] in either order, then the axis of a pair.
  void read_matrix() {
    const int pair_axes = layout_.paired ? 1 : 0;
    const int64_t unit = layout_.paired ? 2 : 1;
    const int64_t rows = shape_[-2 - pair_axes], columns = shape_[-1 - pair_axes];
    const Shape batch = shape_.without_last(2 + pair_axes);
    const bool swapped = groups_first(rows, columns);
    const int64_t row_stride = dim_product(columns, unit), step_along_k = swapped ? row_stride : unit;
    int64_t values = swapped ? columns : rows;
    layout_.groups = swapped ? rows : columns;
    grid_.line_stride = swapped ? unit : row_stride;
    grid_.group_stride = layout_.paired ? 1 : step_along_k;
    grid_.pair_stride = layout_.paired ? step_along_k : dim_product(step_along_k, 2);

    if (batch.rank() == 0 && matrix_.batch.rank() > 0 && !swapped && may_be_flattened_tokens(values)) {
      values = matrix_.lines;
      grid_.batch_stride = dim_product(values, row_stride);
    } else if (batch.rank() > 0 && may_equal(batch, matrix_.batch)) {
      grid_.batch_stride = dim_product(rows, row_stride);
    } else if (!may_be_single(batch)) {
      refuse_shape();
    } else if (batch.rank() == 0 && !layout_.paired && !may_equal(layout_.groups, 1) && !may_be_single(matrix_.batch)) {
      refuse_shape();  // too like [batch, lines] to guess
    }
    read_blocks(values);
  }

  void read_blocks(int64_t values) {
    const int64_t lines = matrix_.lines, block = matrix_.block_lines;
    if (values == 1) grid_.line_stride = 0;
    if (block > 0) {
      if (!may_equal(values, dim_ceil_div(lines, block))) {
        refuse(layout_.name, " has shape ", shape_, "; group_size's ", matrix_.is_x1 ? "M" : "N", " = ", block,
               " needs ", ceil_div(lines, block), " values along ", matrix_.is_x1 ? "m" : "n", " = ", lines);
      }
      grid_.lines_per_value = block;
    } else if (!may_equal(values, lines) && !(values == 1 && layout_.groups == 1)) {
      if (values == 0 || lines % values != 0) refuse_shape();
      grid_.lines_per_value = std::max<int64_t>(lines / values, 1);
    }
  }

  Layout& layout_;
  Grid& grid_;
  const Shape& shape_;
  const Matrix& matrix_;
  Inputs inputs_;
};

}  // namespace

bool is_paired(Type type, const Shape& shape) {
  return type == Type::float8_e8m0fnu && shape.rank() >= 3 && may_equal(shape[-1], 2);
}

Layout lay_out(Inputs inputs, int slot, Type type, const Matrix& matrix) {
  Layout layout;
  if (!inputs[slot]) return layout;
  layout.name = QuantMatmul::kInputNames.at(slot);
  layout.shape = &inputs[slot].shape;
  layout.grid.input = slot;
  layout.grid.type = type;
  LayoutReader(layout, matrix, inputs).read();
  return layout;
}

int64_t Layout::derived_group_length(int64_t k) const {
  if (groups == 1 && !paired) return 0;
  if (groups == kUnknown || k == kUnknown) return kUnknown;
  if (paired && groups == ceil_div(k, 2 * kMxGroup)) return kMxGroup;
  const int64_t count = paired ? 2 * groups : groups;
  if (k == 0 && count == 0) return 0;
  if (count == 0 || k < count || k % count != 0) {
    refuse(name, " has shape ", *shape, ", and its ", count, " groups do not divide k = ", k,
           "; give the length of a group as group_size's K");
  }
  return k / count;
}

Grid Layout::over_groups(int64_t k, int64_t group_length) const {
  if (k == 0 && groups == 0) return {};  // holds no value, and none is needed
  const int64_t needed = group_length == 0 || k == 0 ? 1 : dim_ceil_div(k, group_length);
  const bool spans_k = groups == 1 && !paired;
  const bool fits = spans_k || may_equal(groups, paired ? dim_ceil_div(needed, 2) : needed);
  // A lone pair holds two groups unless k is so short that its second half is padding.
  const bool two_in_a_pair = paired && (*shape)[-1] == 2 && group_length == 0 && k > kMxGroup;
  if (group_length == 0 && (!fits || two_in_a_pair)) {
    refuse(name, " has shape ", *shape, ", with groups along k that x2_scale does not have; expected one value ",
           "for each row, or the length of a group as group_size's K");
  }
  if (!fits) {
    refuse(name, " has shape ", *shape, "; k = ", k, " in groups of ", group_length, " needs ",
           paired ? ceil_div(needed, 2) : needed, paired ? " pairs of values" : " values", " along k");
  }
  Grid result = grid;
  if (groups == kUnknown) result.group_stride = kUnknown;  // the likelier case where there are groups at all
  if (spans_k || needed == 1) result.group_stride = result.pair_stride = 0;
  return result;
}

}  // namespace oea
