#pragma once

#include <vector>

#include "device/buffer.h"

namespace tenun {

/// The memory for temporaries, which all plans share. An arena shrinks once it has long been twice as large as needed.
class Workspace {
 public:
  explicit Workspace(Memory& memory) : memory_(memory) {}

  /// Makes each arena at least this large, with some room to grow into. Their contents are lost.
  void reserve(std::span<const size_t> bytes);
  Buffer* arena(size_t number) const { return arenas_[number].buffer.get(); }

 private:
  struct Arena {
    std::shared_ptr<Buffer> buffer;
    int roomy_runs = 0;
  };

  Memory& memory_;
  std::vector<Arena> arenas_;
};

}  // namespace tenun
