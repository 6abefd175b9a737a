#include "ops/cpu/head_matrix.h"

#include <cstring>

#include "ops/cpu/tiling.h"

namespace oea::cpu {

HeadMatrix::HeadMatrix(int64_t k, int64_t n, Type type, int64_t most_rows, const Kernels& kernels, Arena& arena)
    : kernels_(kernels),
      multiplier_(type == Type::int8       ? kernels.int8
                  : type == Type::bfloat16 ? kernels.rounded->multiplier
                                           : kernels.float32),
      k_(k),
      n_(n),
      steps_(ceil_div(k, kStep)),
      width_(kernels.panel),
      panel_bytes_(steps_ * kStep * width_ * (type == Type::int8 ? 1 : multiplier_.row_element_bytes)),
      integers_(type == Type::int8),
      rounded_(type == Type::bfloat16),
      panels_(arena.take<uint8_t>(ceil_div(n, width_), panel_bytes_)) {
  if (type == Type::float32) return;
  // An odd number of cache lines keeps rows out of each other's sets.
  row_bytes_ = round_up(steps_ * kStep * multiplier_.row_element_bytes, 64) | 64;
  packed_rows_ = arena.take<uint8_t>(rounded_ ? std::max(most_rows, width_) : most_rows, row_bytes_);
  if (rounded_) return;
  shift_ = kernels.signed_weights ? 0 : 128;
  column_sums_ = arena.take<int32_t>(round_up(n, width_));
  row_terms_ = arena.take<int32_t>(most_rows);
  row_scales_ = arena.take<float>(most_rows);
}

Rows HeadMatrix::round_rows(const Rows& floats, int64_t count, int64_t length) {
  kernels_.rounded->round_rows(reinterpret_cast<const float*>(floats.data), floats.stride_bytes / 4, count, length,
                               packed_rows_, row_bytes_);
  return {packed_rows_, row_bytes_};
}

void HeadMatrix::pack_columns(const Rows& keys) {
  const int64_t bytes = integers_ ? k_ : k_ * multiplier_.row_element_bytes, lines = panel_bytes_ / (4 * width_);
  for (int64_t column = 0; column < n_; column += width_) {
    const int64_t columns = std::min(width_, n_ - column);
    Rows some{keys.data + column * keys.stride_bytes, keys.stride_bytes};
    if (rounded_) some = round_rows(some, columns, k_);
    kernels_.transpose_words(some.data, some.stride_bytes, bytes, columns, lines,
                             panels_ + column / width_ * panel_bytes_);
  }
  if (integers_) code_panels(keys);
}

void HeadMatrix::pack_rows(const Rows& values) {
  for (int64_t column = 0; column < n_; column += width_) {
    uint8_t* const panel = panels_ + column / width_ * panel_bytes_;
    const int64_t columns = std::min(width_, n_ - column);
    if (integers_) {
      kernels_.interleave_rows(values.data + column, values.stride_bytes, k_, columns, 2 * steps_, panel);
      continue;
    }
    if (rounded_) {
      kernels_.rounded->round_panel(reinterpret_cast<const float*>(values.data) + column, values.stride_bytes / 4, k_,
                                    columns, panel);
      continue;
    }
    // Zeros wherever the tiles read and no value goes.
    float* const floats = reinterpret_cast<float*>(panel);
    std::fill(floats + (columns % kernels_.lanes ? 0 : k_ * width_), floats + steps_ * kStep * width_, 0.f);
    const int bytes = values.quantized ? 1 : 4;
    const int8_t zero = static_cast<int8_t>(values.zero);
    const BoundStep dequantize{Step::dequantize, {&values.scale, Type::float32, 0, true}, {&zero, Type::int8, 0, true}};
    Pass copy{k_,
              columns,
              values.data + column * bytes,
              values.quantized ? Type::int8 : Type::float32,
              values.stride_bytes / bytes,
              floats,
              Type::float32,
              width_};
    copy.steps = &dequantize, copy.step_count = values.quantized;
    kernels_.run_pass(copy);
  }
  if (integers_) code_panels(values);
}

void HeadMatrix::code_panels(const Rows& source) {
  source_ = source;
  for (int64_t column = 0; column < n_; column += width_) {
    uint8_t* const panel = panels_ + column / width_ * panel_bytes_;
    kernels_.code_panel(
        {panel, steps_, panel, true, false, multiplier_.even_codes_first, shift_, column_sums_ + column});
  }
  for (int64_t column = 0; column < n_; ++column) column_sums_[column] -= static_cast<int32_t>(k_) * source.zero;
}

Pass HeadMatrix::multiply(const Rows& left, bool is_unsigned, int64_t rows, int64_t depth, int64_t columns, float* out,
                          int64_t out_stride) {
  const int centre = is_unsigned ? 128 : 0;
  if (integers_) {
    kernels_.pack_integers(
        {left.data, k_, k_, multiplier_.row_type, packed_rows_, 0, rows, left.stride_bytes, row_bytes_}, -centre,
        row_terms_);
    for (int64_t row = 0; row < rows; ++row) row_terms_[row] *= -(source_.zero + shift_);
    std::fill_n(row_scales_, rows, left.scale * source_.scale);
  }
  const Rows packed = integers_ ? Rows{packed_rows_, row_bytes_} : rounded_ ? round_rows(left, rows, depth) : left;
  const Tiling tiling(rows, multiplier_.tile_rows);
  for (int64_t column = 0; column < columns; column += width_) {
    Tile tile{};
    tile.rows = packed.data, tile.row_bytes = packed.stride_bytes;
    tile.prefetch = tile.weights = panels_ + column / width_ * panel_bytes_;
    tile.sums = out + column;
    tile.sums_stride = out_stride;
    tile.steps = integers_ ? steps_ : ceil_div(depth, kStep);
    run_tiles(multiplier_, tile, vectors_for(std::min(width_, columns - column), kernels_), tiling, 0, tiling.tiles);
  }
  Pass pass{rows, columns, out, integers_ ? Type::int32 : Type::float32, out_stride, out, Type::float32, out_stride};
  if (!integers_) return pass;
  row_zero_ = left.zero - centre;
  pass.row_terms = row_terms_;
  pass.row_zeros = &row_zero_, pass.one_row_zero = true;
  pass.column_sums = column_sums_;
  pass.row_scales = row_scales_;
  return pass;
}

}  // namespace oea::cpu
