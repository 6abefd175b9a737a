#include "ops/cpu/prologue.h"

#include "ops/cpu/elementwise.h"
#include "ops/cpu/parallel.h"

namespace oea::cpu {
namespace {

// Threads share longer rows, which an Elementwise does better alone.
constexpr int64_t kWidestRow = 16384;

}  // namespace

Prologue::Member* Prologue::append(const Tensor& x) {
  before(x);
  return new (nodes_ + count_++) Member{x, {}, std::nullopt};
}

void Prologue::add(const Normalize& op, Inputs inputs, const Tensor& out) {
  if (!out.shape.count()) return;
  append(inputs[Normalize::kX])->norm = {
      inputs[Normalize::kX].as<float>(),    0,      out.shape[-1], inputs[Normalize::kScale].as<float>(),
      inputs[Normalize::kBias].as<float>(), op.rms, op.epsilon,    static_cast<float*>(const_cast<void*>(out.data))};
}

void Prologue::add(const Elementwise& op, Inputs inputs, const Tensor& out) {
  const Shape& shape = inputs[0].shape;
  if (!shape.rank() || !shape.count() || shape[-1] > kWidestRow || out.shape != shape ||
      !Sink::takes(op, inputs, shape)) {
    finish();
    return run_elementwise(op, inputs, out, kernels_, threads_);
  }
  Sink& sink = append(inputs[0])->sink.emplace(const_cast<void*>(out.data), out.type, shape[-1]);
  for (const Step& step : op.steps) sink.add(step, inputs);
}

const Prologue* Prologue::before(const Tensor& x) {
  if (count_ && x.shape != nodes_->x.shape) finish();
  return count_ ? this : nullptr;
}

void Prologue::write(Span rows) const {
  for (const Member* node = nodes_; node != nodes_ + count_; ++node) {
    if (node->sink) {
      node->sink->pour(node->x, rows, {0, width()}, kernels_);
      continue;
    }
    Normalization some = node->norm;
    some.rows = rows.size(), some.x += rows.begin * width(), some.y += rows.begin * width();
    kernels_.normalize(some);
  }
}

void Prologue::write_all() const {
  if (!count_) return;
  const int64_t stride = rows_together(width());
  parallel_spans(threads_, nodes_->x.shape.count() / width(), width() * count_, [&](Span rows) {
    for (int64_t row = rows.begin; row < rows.end; row += stride) write({row, std::min(row + stride, rows.end)});
  });
}

void Prologue::finish() {
  write_all();
  count_ = 0;
}

}  // namespace oea::cpu
