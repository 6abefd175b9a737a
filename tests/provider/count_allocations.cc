// Preloaded into a process, this counts the heap allocations that the plugin library asks for.
#include <dlfcn.h>

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

std::atomic<int> allocations;

void* allocate(size_t size, size_t alignment, void* caller) {
  Dl_info library;
  if (dladdr(caller, &library) && std::strstr(library.dli_fname, "libonnxruntime_ep_ascend")) ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, size) != 0) throw std::bad_alloc();
  return memory;
}

constexpr size_t kPlain = alignof(std::max_align_t);

}  // namespace

void* operator new(size_t size) { return allocate(size, kPlain, __builtin_return_address(0)); }
void* operator new[](size_t size) { return allocate(size, kPlain, __builtin_return_address(0)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return allocate(size, static_cast<size_t>(alignment), __builtin_return_address(0));
}
void* operator new[](size_t size, std::align_val_t alignment) {
  return allocate(size, static_cast<size_t>(alignment), __builtin_return_address(0));
}

extern "C" int take_allocation_count() { return allocations.exchange(0); }
