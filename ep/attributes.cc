#include "ep/attributes.h"

namespace oea::ep {
namespace {

template <class Number>
Number read_number(const OrtOpAttr* attribute, OrtOpAttrType type) {
  Number value = 0;
  size_t size;
  succeeded(api().ReadOpAttr(attribute, type, &value, sizeof value, &size));  // some writers leave a zero out
  return value;
}

std::string read_string(const OrtOpAttr* attribute) {
  size_t size = 0;
  succeeded(api().ReadOpAttr(attribute, ORT_OP_ATTR_STRING, nullptr, 0, &size));
  std::string text(size, '\0');
  if (size) check(api().ReadOpAttr(attribute, ORT_OP_ATTR_STRING, text.data(), size, &size));
  return text;
}

Attribute read(const OrtOpAttr* attribute, const std::string& name) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  succeeded(api().OpAttr_GetType(attribute, &type));
  switch (type) {
    case ORT_OP_ATTR_INT:
      return read_number<int64_t>(attribute, type);
    case ORT_OP_ATTR_FLOAT:
      return read_number<float>(attribute, type);
    case ORT_OP_ATTR_STRING:
      return read_string(attribute);
    default:
      throw TypeRefusal("attribute " + name + " is a list, tensor or graph; it must be an integer, float or string");
  }
}

}  // namespace

Attributes attributes_of(const OrtNode* node) {
  Attributes attributes;
  for (const auto* attribute :
       get_list<const OrtOpAttr*>(api().Node_GetNumAttributes, api().Node_GetAttributes, node)) {
    const std::string name = get<const char*>(api().OpAttr_GetName, attribute);
    attributes[name] = read(attribute, name);
  }
  return attributes;
}

Attributes attributes_of(const OrtShapeInferContext* context, const std::string& op_type) {
  Attributes attributes;
  for (const std::string& name : attribute_names(op_type)) {
    const OrtOpAttr* attribute = nullptr;
    if (succeeded(api().ShapeInferContext_GetAttribute(context, name.c_str(), &attribute)) && attribute) {
      attributes[name] = read(attribute, name);
    }
  }
  return attributes;
}

Attributes attributes_of(const OrtKernelInfo* info, const std::string& op_type) {
  Attributes attributes;
  for (const std::string& name : attribute_names(op_type)) {
    int64_t integer;
    float real;
    size_t size;
    if (succeeded(api().KernelInfoGetAttribute_int64(info, name.c_str(), &integer))) {
      attributes[name] = integer;
    } else if (succeeded(api().KernelInfoGetAttribute_float(info, name.c_str(), &real))) {
      attributes[name] = real;
    } else if (succeeded(api().KernelInfoGetAttribute_string(info, name.c_str(), nullptr, &size))) {
      attributes[name] = get_text(api().KernelInfoGetAttribute_string, info, name.c_str());
    }
  }
  return attributes;
}

}  // namespace oea::ep
