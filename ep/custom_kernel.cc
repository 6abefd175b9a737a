#include "ep/custom_kernel.h"

#include "ep/attributes.h"
#include "ep/group_builder.h"
#include "ep/options.h"
#include "ep/tensors.h"
#include "ops/cpu/compile.h"

namespace oea::ep {
namespace {

template <class Count, class Name>
std::vector<std::string> names_of(const OrtKernelInfo* info, Count count, Name name) {
  std::vector<std::string> names(get<size_t>(count, info));
  for (size_t slot = 0; slot < names.size(); ++slot) names[slot] = get_text(name, info, slot);
  return names;
}

template <class TypeInfo>
std::vector<NamedValue> read_values(const OrtKernelInfo* info, const std::vector<std::string>& names, TypeInfo type) {
  std::vector<NamedValue> values(names.size());
  for (size_t slot = 0; slot < names.size(); ++slot) {
    if (names[slot].empty()) continue;
    const Owned<OrtTypeInfo> declared(get<OrtTypeInfo*>(type, info, slot), api().ReleaseTypeInfo);
    values[slot] = {names[slot], tensor_of(declared.get())};
  }
  return values;
}

void read_constants(const OrtKernelInfo* info, std::vector<NamedValue>& inputs) {
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (inputs[slot].name.empty()) continue;
    int constant = 0;
    const auto* value = get<const OrtValue*>(api().KernelInfoGetConstantInput_tensor, info, slot, &constant);
    if (constant) inputs[slot] = {inputs[slot].name, tensor_of(value), true};
  }
}

}  // namespace

std::unique_ptr<Kernel> create_custom_kernel(const std::string& op_type, const OrtKernelInfo* info) {
  const auto inputs = names_of(info, api().KernelInfo_GetInputCount, api().KernelInfo_GetInputName);
  const auto outputs = names_of(info, api().KernelInfo_GetOutputCount, api().KernelInfo_GetOutputName);
  GroupBuilder builder;
  builder.add(get_text(api().KernelInfo_GetNodeName, info), op_type, [&] {
    NodeContents contents{attributes_of(info, op_type), read_values(info, inputs, api().KernelInfo_GetInputTypeInfo),
                          read_values(info, outputs, api().KernelInfo_GetOutputTypeInfo)};
    read_constants(info, contents.inputs);
    return contents;
  });
  BoundGroup bound = std::move(builder).bind(inputs, outputs);
  return std::make_unique<Kernel>(cpu::compile(bound.group), std::move(bound.positions), options_of(info).threads);
}

}  // namespace oea::ep
