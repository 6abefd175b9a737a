#include "ops/cpu/compile.h"

#include <cstring>

#include "ops/cpu/stage.h"
#include "ops/spec/formats.h"
#include "ops/spec/group.h"

namespace oea::cpu {
namespace {

template <class Op>
bool is(const Node& node) {
  return std::holds_alternative<Op>(node.op);
}

// Whether an input of `reader`, from that slot on, is an output of `producer`.
bool reads(const Node& reader, const Node& producer, size_t first_slot) {
  return std::any_of(reader.inputs.begin() + first_slot, reader.inputs.end(), [&](int value) {
    return value != kAbsent && std::count(producer.outputs.begin(), producer.outputs.end(), value);
  });
}

class CpuProgram : public Program {
 public:
  CpuProgram(const Group& group, int given_sums, const Kernels& kernels)
      : nodes_(group.nodes), values_(group.values), readers_(values_.size()), kernels_(kernels) {
    infer_values(nodes_, values_);
    find_readers(given_sums);
    for (const Node& node : nodes_) add(node, given_sums);
    keep_constants();
  }

  void run(Frame& frame, Threads& threads) const override {
    Scratch scratch;
    RunValues values(values_, frame, scratch);
    for (const int value : fed_) values[value] = frame.input(value);
    for (const Stage& stage : stages_) stage.run(values, kernels_, threads);
  }

 private:
  // Also lists the values that the host feeds.
  void find_readers(int given_sums) {
    if (given_sums != kAbsent) fed_.push_back(given_sums);
    std::vector<bool> made(values_.size());
    for (const Node& node : nodes_) {
      for (const int value : node.inputs) {
        if (value != kAbsent && !readers_[value]++ && !made[value] && !values_[value].constant) fed_.push_back(value);
      }
      for (const int value : node.outputs) {
        if (value != kAbsent) made[value] = true;
      }
    }
  }

  // Whether `reader` takes the producer's first output as its first input, and through no other.
  static bool follows(const Node& producer, const Node& reader) {
    return !producer.outputs.empty() && producer.outputs[0] != kAbsent && reader.inputs[0] == producer.outputs[0] &&
           std::count(reader.inputs.begin(), reader.inputs.end(), reader.inputs[0]) == 1;
  }

  // The same, and nobody else needs that value, so it need not exist.
  bool hands_over(const Node& producer, const Node& reader) const {
    return follows(producer, reader) && readers_[reader.inputs[0]] == 1 && !values_[reader.inputs[0]].exported;
  }

  // A product packs each row as it is quantized, so it may read the quantizer's results only as that row's.
  bool joins_product(const Stage& stage, const Node& node) const {
    const Node& quantize = *stage.quantize;
    const DynamicQuant& quantizer = std::get<DynamicQuant>(quantize.op);
    const QuantMatmul& op = std::get<QuantMatmul>(node.op);
    if (!hands_over(quantize, node) || op.transpose_x1 || op.hifloat8 != (quantizer.dst_type == Type::hifloat8))
      return false;
    for (size_t slot = 1; slot < node.inputs.size(); ++slot) {
      const int value = node.inputs[slot];
      if (value == kAbsent) continue;
      // For an integer output the resolver checks the offsets' values, before any row is packed.
      const bool read_by_row =
          slot == QuantMatmul::kX1Scale || (slot == QuantMatmul::kX1Offset && !is_integer(op.out_type));
      if (!read_by_row && std::count(quantize.outputs.begin(), quantize.outputs.end(), value)) return false;
    }
    return true;
  }

  // A prologue's rows are written as the stage's first reader takes them, so no other input may wait for one.
  static bool reads_by_rows(const Stage& stage, const Node& node) {
    return std::none_of(stage.prologue.begin(), stage.prologue.end(),
                        [&](const Node* member) { return reads(node, *member, 1); });
  }

  // Zero points and tables are looked at before any row is written.
  static bool takes_parameters_from(const Stage& stage, const Node& node) {
    const auto* op = std::get_if<Elementwise>(&node.op);
    return op && std::any_of(op->steps.begin(), op->steps.end(), [&](const Step& step) {
             if (step.kind != Step::lookup && step.kind != Step::quantize && step.kind != Step::dequantize)
               return false;
             const int value = node.inputs[step.operand + operand_count(step.kind) - 1];
             return std::any_of(stage.prologue.begin(), stage.prologue.end(), [&](const Node* member) {
               return std::count(member->outputs.begin(), member->outputs.end(), value);
             });
           });
  }

  bool is_epilogue(const Stage& stage, const Node& node) const {
    return is<Elementwise>(node) && stage.multiply && !stage.elementwise && hands_over(*stage.multiply, node) &&
           std::get<QuantMatmul>(stage.multiply->op).out_type == Type::float32;
  }

  bool joins(const Stage& stage, const Node& node) const {
    if (stage.attention || is<Attention>(node) || takes_parameters_from(stage, node)) return false;
    if (is<DynamicQuant>(node)) return !stage.quantize && !stage.multiply && reads_by_rows(stage, node);
    if (is<QuantMatmul>(node)) {
      if (stage.multiply || !reads_by_rows(stage, node)) return false;
      if (stage.quantize) return joins_product(stage, node);
      // Other activations are unpacked or transposed as a whole first.
      const Type type = values_[node.inputs[0]].tensor.type;
      return !std::get<QuantMatmul>(node.op).transpose_x1 && type != Type::none && bit_width(type) == 8;
    }
    if (!stage.quantize && !stage.multiply) return true;
    // A node that branches off the prologue may come after the product, and still belongs there.
    const auto waits_for = [&](const Node* other) { return other && reads(node, *other, 0); };
    return is_epilogue(stage, node) ||
           (std::any_of(stage.prologue.begin(), stage.prologue.end(),
                        [&](const Node* member) { return follows(*member, node); }) &&
            !waits_for(stage.quantize) && !waits_for(stage.multiply) && !waits_for(stage.elementwise));
  }

  void add(const Node& node, int given_sums) {
    Stage& stage = !stages_.empty() && joins(stages_.back(), node) ? stages_.back() : stages_.emplace_back();
    if (is_epilogue(stage, node)) {
      stage.elementwise = &node;
    } else if (is<Normalize>(node) || is<Elementwise>(node)) {
      stage.prologue.push_back(&node);
    }
    if (is<DynamicQuant>(node)) stage.quantize = &node;
    if (is<Attention>(node)) stage.attention = &node;
    if (!is<QuantMatmul>(node)) return;
    stage.multiply = &node;
    stage.given_sums = given_sums;
    const std::vector<Tensor> inputs = known_inputs(node, values_);
    stage.matmul = for_node(node, [&] {
      return std::make_unique<Matmul>(std::get<QuantMatmul>(node.op), Inputs(inputs.data(), inputs.size()),
                                      given_sums != kAbsent, kernels_);
    });
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (node.inputs[slot] != kAbsent && stage.matmul->has_packed(static_cast<int>(slot)))
        --readers_[node.inputs[slot]];
    }
  }

  // The host frees the constants after compiling: copy those that a run still reads.
  void keep_constants() {
    for (size_t value = 0; value < values_.size(); ++value) {
      Tensor& tensor = values_[value].tensor;
      if (!tensor.data) continue;
      tensor.data = readers_[value] ? std::memcpy(constants_.take<uint8_t>(tensor.bytes()), tensor.data, tensor.bytes())
                                    : nullptr;
    }
  }

  std::vector<Node> nodes_;
  std::vector<Value> values_;
  std::vector<int> readers_, fed_;
  std::vector<Stage> stages_;
  Arena constants_;
  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<Program> compile(const Group& group, const Kernels& kernels) {
  return std::make_unique<CpuProgram>(group, kAbsent, kernels);
}

std::unique_ptr<Program> compile_epilogue(const Group& group, int sums, const Kernels& kernels) {
  return std::make_unique<CpuProgram>(group, sums, kernels);
}

}  // namespace oea::cpu
