#include "ops/cpu/stage.h"

#include "ops/cpu/attention.h"
#include "ops/cpu/elementwise.h"
#include "ops/spec/group.h"

namespace oea::cpu {
namespace {

int output_of(const Node& node, int slot) {
  return slot < static_cast<int>(node.outputs.size()) ? node.outputs[slot] : kAbsent;
}

template <class Op>
auto resolve_node(const Node& node, Inputs inputs) {
  return for_node(node, [&] { return resolve(std::get<Op>(node.op), inputs); });
}

void run_lone_elementwise(const Node& node, RunValues& values, const Kernels& kernels, Threads& threads) {
  const Inputs inputs = values.inputs_of(node);
  Tensor out = resolve_node<Elementwise>(node, inputs);
  out.data = values.make_needed(node, 0, out);
  run_elementwise(std::get<Elementwise>(node.op), inputs, out, kernels, threads);
}

template <class Op>
void add_to(Prologue& prologue, const Node& node, RunValues& values) {
  const Inputs inputs = values.inputs_of(node);
  Tensor out = resolve_node<Op>(node, inputs);
  out.data = values.make_needed(node, 0, out);
  prologue.add(std::get<Op>(node.op), inputs, out);
}

void run_lone_attention(const Node& node, RunValues& values, const Kernels& kernels, Threads& threads) {
  const Inputs inputs = values.inputs_of(node);
  const AttentionDescriptor call = resolve_node<Attention>(node, inputs);
  float* const out = static_cast<float*>(values.make_needed(node, Attention::kOut, call.out));
  float* const key = static_cast<float*>(values.make(node, Attention::kPresentKey, call.present));
  float* const value = static_cast<float*>(values.make(node, Attention::kPresentValue, call.present));
  for_node(node, [&] { run_attention(std::get<Attention>(node.op), call, inputs, out, key, value, kernels, threads); });
}

}  // namespace

RunValues::RunValues(const std::vector<Value>& values, Frame& frame, Arena& arena)
    : values_(values), frame_(frame), arena_(arena), tensors_(arena.take<Tensor>(values.size())) {
  for (size_t i = 0; i < values.size(); ++i) new (tensors_ + i) Tensor(values[i].tensor);
}

Inputs RunValues::inputs_of(const Node& node) {
  Tensor* const inputs = arena_.take<Tensor>(node.inputs.size());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    new (inputs + i) Tensor(node.inputs[i] == kAbsent ? Tensor{} : tensors_[node.inputs[i]]);
  }
  return {inputs, node.inputs.size()};
}

void RunValues::describe(const Node& node, int slot, const Tensor& description) {
  if (const int value = output_of(node, slot); value != kAbsent) tensors_[value] = description;
}

void* RunValues::make(const Node& node, int slot, const Tensor& description) {
  const int value = output_of(node, slot);
  if (value == kAbsent) return nullptr;
  void* const data = values_[value].exported ? frame_.output(value, description.type, description.shape)
                                             : arena_.take<uint8_t>(description.bytes());
  tensors_[value] = {description.type, description.shape, data};
  return data;
}

void* RunValues::make_needed(const Node& node, int slot, const Tensor& description) {
  return output_of(node, slot) == kAbsent ? arena_.take<uint8_t>(description.bytes()) : make(node, slot, description);
}

void Stage::run(RunValues& values, const Kernels& kernels, Threads& threads) const {
  if (attention) return run_lone_attention(*attention, values, kernels, threads);

  Prologue rows(prologue.size(), kernels, threads, values.arena());
  for (const Node* node : prologue) {
    std::holds_alternative<Normalize>(node->op) ? add_to<Normalize>(rows, *node, values)
                                                : add_to<Elementwise>(rows, *node, values);
  }
  if (!quantize && !multiply) return rows.finish();
  const Prologue* const pending = rows.before(values[(quantize ? quantize : multiply)->inputs[0]]);
  if (!quantize) return run_product(values, nullptr, pending, kernels, threads);

  const Inputs inputs = values.inputs_of(*quantize);
  const QuantDescriptor call = resolve_node<DynamicQuant>(*quantize, inputs);
  void* const scale = values.make_needed(*quantize, DynamicQuant::kScale, call.scale);
  void* const offset = call.offset ? values.make_needed(*quantize, DynamicQuant::kOffset, call.offset) : nullptr;
  Quantizer quantizer(std::get<DynamicQuant>(quantize->op), call, inputs, scale, static_cast<float*>(offset), pending,
                      kernels);
  if (!multiply) return quantizer.write_all(values.make_needed(*quantize, DynamicQuant::kY, call.y), threads);
  values.describe(*quantize, DynamicQuant::kY, call.y);
  run_product(values, &quantizer, nullptr, kernels, threads);
}

void Stage::run_product(RunValues& values, Quantizer* quantizer, const Prologue* pending, const Kernels& kernels,
                        Threads& threads) const {
  const Inputs inputs = values.inputs_of(*multiply);
  const MatmulDescriptor product = resolve_node<QuantMatmul>(*multiply, inputs);
  const auto multiply_into = [&](Sink&& sink) {
    if (!product.out.shape.count()) {
      // The other outputs are still wanted.
      if (pending) pending->write_all();
      Scratch scratch;
      if (quantizer) quantizer->write_all(scratch.take<uint8_t>(inputs[QuantMatmul::kX1].bytes()), threads);
      return;
    }
    sink.stream_if_large(product.out.shape.count() / product.n);
    if (quantizer) quantizer->measure(threads);
    const int32_t* sums = given_sums == kAbsent ? nullptr : values[given_sums].as<int32_t>();
    for_node(*multiply, [&] { matmul->run(product, inputs, {quantizer, nullptr, pending}, sums, sink, threads); });
  };

  if (elementwise) {
    values.describe(*multiply, 0, product.out);
    const Elementwise& op = std::get<Elementwise>(elementwise->op);
    const Inputs operands = values.inputs_of(*elementwise);
    const Tensor out = resolve_node<Elementwise>(*elementwise, operands);
    if (Sink::takes(op, operands, product.out.shape)) {
      Sink sink(values.make_needed(*elementwise, 0, out), out.type, product.n);
      for (const Step& step : op.steps) sink.add(step, operands);
      return multiply_into(std::move(sink));
    }
  }
  multiply_into(Sink(values.make_needed(*multiply, 0, product.out), product.out.type, product.n));
  if (elementwise) run_lone_elementwise(*elementwise, values, kernels, threads);
}

}  // namespace oea::cpu
