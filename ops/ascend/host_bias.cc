#include "ops/ascend/host_bias.h"

#include "ops/ascend/product_layout.h"
#include "ops/spec/formats.h"

namespace oea::ascend {
namespace {

struct Job {
  const MatmulDescriptor& product;
  Inputs inputs;
  const float* scaled;
  void* out;
  int64_t batch;
  const float* columns;  // each column's bias, times its scale if that comes after

  // One, unless the grid is a scale that comes after the bias.
  float factor(const MatmulOperand& operand, int64_t line) const {
    const Grid& grid = operand.scale;
    if (!grid || product.bias_position == BiasPosition::after_scales) return 1;
    const int64_t index = grid.index(source_batch(operand.batch, product.batch, batch), line);
    return element_value(grid.type, inputs[grid.input].data, index);
  }

  void finish_row(int64_t row) const {
    const int64_t n = product.n, start = (batch * product.m + row) * n;
    const float token = factor(product.x1, row);
    const float* in = scaled + start;
    if (product.out.type == Type::float32) {
      for (int64_t i = 0; i < n; ++i) static_cast<float*>(out)[start + i] = in[i] + columns[i] * token;
      return;
    }
    for (int64_t i = 0; i < n; ++i) {
      static_cast<uint16_t*>(out)[start + i] = nearest_code(product.out.type, in[i] + columns[i] * token);
    }
  }
};

}  // namespace

std::vector<Grid> grids_read_for_bias(const MatmulDescriptor& product) {
  std::vector<Grid> grids{product.bias};
  for (const Grid& scale : {product.x1.scale, product.x2.scale}) {
    if (scale && product.bias_position == BiasPosition::before_scales) grids.push_back(scale);
  }
  return grids;
}

void add_bias(const MatmulDescriptor& product, Inputs inputs, const float* scaled, void* out, Threads& threads) {
  const Grid& bias = product.bias;
  std::vector<float> columns(product.n);
  Job job{product, inputs, scaled, out, 0, columns.data()};
  for (; job.batch < product.batch.count(); ++job.batch) {
    for (int64_t column = 0; column < product.n; ++column) {
      const float value = element_value(bias.type, inputs[bias.input].data, bias.index(job.batch, column));
      columns[column] = value * job.factor(product.x2, column);
    }
    threads.run(product.m, [](void* job, size_t row) { static_cast<Job*>(job)->finish_row(row); }, &job);
  }
}

}  // namespace oea::ascend
