// ONNX Runtime's C API, with exceptions on our side of it and statuses on the other.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace oea::ep {

constexpr const char* kProviderName = "AscendExecutionProvider";
constexpr uint32_t kApiVersion = 24;  // whichever headers the library is built with

// Every entry point starts here. Gives an error if the host's release is too old.
OrtStatus* connect(const OrtApiBase& base) noexcept;

const OrtApi& api();
const OrtEpApi& ep_api();
bool runtime_at_least(int minor, int patch = 0);  // of the host's ONNX Runtime 1.x

void check(OrtStatus* status);      // throws its error
bool succeeded(OrtStatus* status);  // discards its error

// The exception being handled, as "[ascend.quant TypeError] ...". ONNX Runtime hands Python only the text of an error,
// so the text says which kind it is.
std::string describe_current_error();
OrtStatus* status_of_current_error() noexcept;

template <class Body>
OrtStatus* guarded(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return status_of_current_error();
  }
}

// Calls a function whose last parameter receives its result.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

// Calls a pair of functions of which the first counts the items and the second fills them in.
template <class Item, class Count, class Fill, class Owner>
std::vector<Item> get_list(Count count, Fill fill, Owner owner) {
  std::vector<Item> items(get<size_t>(count, owner));
  if (!items.empty()) check(fill(owner, items.data(), items.size()));
  return items;
}

// Calls a function that ends in a buffer and its size, first to measure the text.
template <class Function, class... Arguments>
std::string get_text(Function function, Arguments... arguments) {
  size_t size = 0;
  check(function(arguments..., nullptr, &size));
  std::vector<char> text(size + 1);
  check(function(arguments..., text.data(), &size));
  return text.data();
}

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message);

}  // namespace oea::ep
