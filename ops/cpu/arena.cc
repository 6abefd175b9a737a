#include "ops/cpu/arena.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <new>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

namespace oea::cpu {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kSmallestChunk = 4 << 10;
constexpr size_t kSmallestMapped = 128 << 10;
constexpr size_t kReservation = 64 << 20;
constexpr size_t kLargestChunk = size_t{1} << 46;
constexpr size_t kMostScratchKept = 256 << 20;

size_t aligned(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }
size_t whole_pages(size_t bytes) { return aligned(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE))); }

// Weights are often smaller than a huge page, so they are cut one after another from a shared reservation.
// Each piece still goes back to the system on its own.
std::byte* map_pages(size_t bytes) {
  static std::mutex mutex;
  static std::byte* next = nullptr;
  static size_t left = 0;
  const std::lock_guard lock(mutex);
  if (bytes > left) {
    const size_t size = std::max(bytes, kReservation);
    void* fresh = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED) throw std::bad_alloc();
    madvise(fresh, size, MADV_HUGEPAGE);  // only a hint
    if (size == bytes) return static_cast<std::byte*>(fresh);
    if (left) munmap(next, left);
    next = static_cast<std::byte*>(fresh);
    left = size;
  }
  left -= bytes;
  next += bytes;
  return next - bytes;
}

std::byte* allocate(size_t bytes) {
  std::byte* start = bytes >= kSmallestMapped
                         ? map_pages(whole_pages(bytes))
                         : static_cast<std::byte*>(operator new(bytes, std::align_val_t{kCacheLine}));
  ASAN_POISON_MEMORY_REGION(start, bytes);
  return start;
}

void deallocate(std::byte* start, size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  if (bytes >= kSmallestMapped) {
    munmap(start, whole_pages(bytes));
  } else {
    operator delete(start, std::align_val_t{kCacheLine});
  }
}

}  // namespace

void* Arena::take_bytes(size_t bytes) {
  if (bytes > kLargestChunk) throw std::bad_alloc();
  const size_t size = aligned(std::max<size_t>(bytes, 1), kCacheLine);
  while (top_.chunk < chunks_.size() && top_.offset + size > chunks_[top_.chunk].size) {
    ++top_.chunk;
    top_.offset = 0;
  }
  if (top_.chunk == chunks_.size()) {
    const size_t chunk_size = std::max(size, kSmallestChunk);
    chunks_.reserve(chunks_.size() + 1);
    chunks_.push_back({allocate(chunk_size), chunk_size});
  }
  std::byte* start = chunks_[top_.chunk].start + top_.offset;
  top_.offset += size;
  top_.taken += size;
  most_taken_ = std::max(most_taken_, top_.taken);
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  return start;
}

void Arena::rewind(const Position& mark) noexcept {
  for (size_t i = mark.chunk; i <= top_.chunk && i < chunks_.size(); ++i) {
    const size_t kept = i == mark.chunk ? mark.offset : 0, used = i == top_.chunk ? top_.offset : chunks_[i].size;
    ASAN_POISON_MEMORY_REGION(chunks_[i].start + kept, used - kept);
  }
  top_ = mark;
  if (mark.taken || (chunks_.size() <= 1 && most_taken_ <= kMostScratchKept)) return;
  // One chunk of the peak's size replaces the several that grew to it.
  release();
  if (most_taken_ > kMostScratchKept) {
    most_taken_ = 0;
    return;
  }
  try {
    chunks_.push_back({allocate(most_taken_), most_taken_});
  } catch (const std::bad_alloc&) {
    // The next run asks again, and can report it.
  }
}

void Arena::release() noexcept {
  for (const Chunk& chunk : chunks_) deallocate(chunk.start, chunk.size);
  chunks_.clear();
  top_ = {};
}

namespace {

Arena& thread_arena() {
  static thread_local Arena arena;
  return arena;
}

}  // namespace

Scratch::Scratch() : arena_(thread_arena()), mark_(arena_.top_) {}

}  // namespace oea::cpu
