// The fuzz target over resolver and execution. It bends valid calls: whatever still resolves must run inside its
// operands, and give the same result however little was known of it when it was compiled.
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "ops/spec/checks.h"
#include "tests/native/host.h"

namespace oea::test {
namespace {

constexpr int64_t kMostElements = 1 << 17;  // larger calls are resolved, but not run

// Even an empty tensor is walked along its other axes.
bool small(const Shape& shape) {
  int64_t product = 1;
  for (int64_t dim : shape) {
    if (dim > kMostElements || (product *= std::max<int64_t>(dim, 1)) > kMostElements) return false;
  }
  return true;
}

int64_t odd_size(Choices& choices) {
  return choices.one_in(8) ? (int64_t{1} << choices.between(0, 62)) - choices.between(0, 1) : choices.between(0, 40);
}

void bend_attribute(Choices& choices, Call& call) {
  const std::vector<std::string> names = attribute_names(call.op_type);
  Attribute& value = call.attributes[names[choices.between(0, names.size() - 1)]];
  if (int64_t* integer = std::get_if<int64_t>(&value)) {
    *integer =
        choices.pick({odd_size(choices), *integer ^ odd_size(choices), choices.between(-1, 2), *integer & 0xFFFF});
  } else if (std::string* text = std::get_if<std::string>(&value)) {
    const std::string word = choices.one_in(2) ? name_of(static_cast<Step::Kind>(choices.between(0, Step::mask)))
                                               : choices.pick({"int8", "int32", "uint8", "pertensor", "nz", "nd", ""});
    *text = choices.pick({word, *text + "," + word});
  } else {
    value = choices.pick({0.f, -1.f, 1e38f, 1e-44f});
  }
}

void bend_operand(Choices& choices, Call& call) {
  const auto any_slot = [&] { return choices.between(0, call.inputs.size() - 1); };
  if (choices.one_in(12)) call.inputs.emplace_back();
  Operand& operand = call.inputs[any_slot()];
  if (operand.previous_output >= 0) return;
  Array& array = operand.array;
  Shape& shape = array.shape;
  const int axis = choices.between(0, std::max(shape.rank() - 1, 0));
  enum Bend { retype, resize, squeeze, drop_axis, add_axis, transpose, copy_another, scramble };
  switch (choices.between(retype, scramble)) {
    case retype:
      array.type = static_cast<Type>(choices.between(0, static_cast<int>(Type::float64)));
      break;
    case resize:
      shape[axis] = odd_size(choices);
      break;
    case squeeze:
      shape[axis] = 1;
      break;
    case drop_axis:
      if (shape.rank() > 0) shape = Shape(shape.begin() + 1, shape.end());
      break;
    case add_axis:
      shape.push_back(choices.between(1, 2));
      std::swap(shape[axis], shape[-1]);
      break;
    case transpose:
      if (shape.rank() > 1) std::swap(shape[axis], shape[-1]);
      break;
    case copy_another:
      array = Array(call.inputs[any_slot()].array);
      break;
    default:
      for (uint8_t& byte : array.bytes) byte = choices.noise();
  }
  operand.declared = choices.pick({shape, Shape::unranked()});
  array.bytes.resize(small(shape) ? array.tensor().bytes() : 0, choices.between(0, 255));
  if (!small(shape)) array.bytes.shrink_to_fit();
}

// Resolves each call with its true shapes, and tells whether the chain is small enough to run.
bool resolve_chain(const Chain& chain) {
  bool runnable = true;
  std::array<Tensor, kMaxOutputs> previous;
  for (const Call& call : chain) {
    std::vector<Tensor> inputs = call.tensors();
    for (size_t slot = 0; slot < inputs.size(); ++slot) {
      const int source = call.inputs[slot].previous_output;
      if (source >= 0) inputs[slot] = previous[source];
      if (source >= 0 && !inputs[slot]) return false;
      runnable &= small(inputs[slot].shape);
    }
    previous = infer_outputs(call.op(), {inputs.data(), inputs.size()});
    for (const Tensor& output : previous) runnable &= small(output.shape);
  }
  return runnable;
}

// Values can still be refused, such as zero points that an earlier call made.
std::optional<std::vector<Array>> run(const Chain& chain, const cpu::Kernels& kernels, Edge edge, int count) {
  try {
    CountingThreads threads(count);
    return CompiledChain(chain, kernels, edge).run(threads);
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

void fuzz(Choices& choices) {
  Chain chain = draw_chain(choices, kSubjects[choices.between(0, std::size(kSubjects) - 1)], false);
  try {
    for (int bends = choices.between(0, 4); bends > 0; --bends) {
      Call& call = chain[choices.between(0, chain.size() - 1)];
      choices.one_in(4) ? bend_attribute(choices, call) : bend_operand(choices, call);
    }
    if (!resolve_chain(chain)) return;
  } catch (const Refusal&) {
    return;
  }
  static const std::vector<std::string> isas = cpu::available_isas();
  const std::string& isa = isas[choices.between(0, isas.size() - 1)];
  Chain known = chain;
  for (Call& call : known) {
    for (Operand& input : call.inputs) input.declared = input.array.shape;
  }
  if (run(chain, cpu::kernels_for(isa), Edge::back, 1) == run(known, cpu::kernels_for(isa), Edge::front, 5)) return;
  std::fprintf(stderr, "the result on %s depends on what was known before the run:\n", isa.c_str());
  for (const Call& call : chain) std::fputs(call.text().c_str(), stderr);
  std::abort();
}

}  // namespace
}  // namespace oea::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  oea::test::Choices choices(0, bytes, size);
  oea::test::fuzz(choices);
  return 0;
}
