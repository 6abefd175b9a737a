#include "ops/cpu/bias.h"

#include "ops/cpu/grid_reader.h"

namespace oea::cpu {

namespace {

// Quantizers saturate the bias of a channel with a tiny scale, which leaves the sum no room in int32.
bool joins_integer_sums(const MatmulDescriptor& product, const Plan& plan, const Tensor& bias) {
  if (bias.type != Type::int32 || plan.segmented) return false;
  if (product.out.type == Type::int32) return true;
  const int64_t room = INT32_MAX - plan.k * (INT32_MAX / longest_exact_k(product));
  uint32_t magnitudes = 0;  // at least the largest, and less than twice that
  for (const int32_t *value = bias.as<int32_t>(), *end = value + bias.shape.count(); value != end; ++value) {
    magnitudes |= *value ^ (*value >> 31);
  }
  return magnitudes < room;
}

}  // namespace

Bias::Bias(const MatmulDescriptor& product, const Plan& plan, Inputs inputs, const Kernels& kernels, Arena& arena) {
  const Grid& grid = product.bias;
  if (!grid) return;
  const int64_t n = plan.n, batches = grid.batch_stride ? product.batch.count() : 1;
  const bool whole = joins_integer_sums(product, plan, inputs[grid.input]), repeated = grid.line_stride == 0 && n > 1;
  const GridReader reader(grid, inputs, 0);
  const void* values = inputs[grid.input].data;
  batch_stride = grid.batch_stride;

  if (whole && repeated) {
    int32_t* const copy = arena.take<int32_t>(n);
    std::fill_n(copy, n, static_cast<int32_t>(reader.at(0, 0)));
    values = copy;
  } else if (!whole && (repeated || grid.type != Type::float32)) {
    float* const copy = arena.take<float>(batches, n);
    if (bit_width(grid.type) == 16 && !repeated) {
      kernels.widen(grid.type, values, batches * n, nullptr, copy);
    } else {
      for (int64_t batch = 0; batch < batches; ++batch) reader.read_lines(batch, 0, n, 0, copy + batch * n);
    }
    values = copy;
  }

  if (whole) {
    integers = static_cast<const int32_t*>(values);
  } else {
    (product.bias_position == BiasPosition::before_scales ? before : after) = static_cast<const float*>(values);
  }
}

}  // namespace oea::cpu
