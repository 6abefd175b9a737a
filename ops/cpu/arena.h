// Memory for packed weights and for a run's temporaries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace oea::cpu {

// Hands out uninitialised, cache-line aligned arrays that live as long as it does.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { release(); }

  // Throws std::bad_alloc when the product of the extents is too large.
  template <class Element, class... Extents>
  Element* take(Extents... extents) {
    size_t bytes = sizeof(Element);
    const bool overflow = (__builtin_mul_overflow(bytes, extents, &bytes) || ...);
    return static_cast<Element*>(take_bytes(overflow ? SIZE_MAX : bytes));
  }

 private:
  friend class Scratch;
  struct Chunk {
    std::byte* start;
    size_t size;
  };
  struct Position {
    size_t chunk = 0, offset = 0, taken = 0;
  };

  void* take_bytes(size_t bytes);
  void rewind(const Position& mark) noexcept;
  void release() noexcept;

  std::vector<Chunk> chunks_;
  Position top_;
  size_t most_taken_ = 0;
};

// Borrows the calling thread's arena until the end of a scope. The memory stays with the thread, so a warm run
// allocates nothing.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { arena_.rewind(mark_); }

  operator Arena&() { return arena_; }
  template <class Element, class... Extents>
  Element* take(Extents... extents) {
    return arena_.take<Element>(extents...);
  }

 private:
  Arena& arena_;
  Arena::Position mark_;
};

}  // namespace oea::cpu
