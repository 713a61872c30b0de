#pragma once

#include <vector>

#include "device/buffer.h"

namespace tenun {

/// The memory for temporaries, which all plans share. An arena shrinks once it has long been twice as large as needed.
class Workspace {
 public:
  /// Where memory costs nothing until it is touched, an arena gets some room to grow into.
  Workspace(Memory& memory, bool is_lazy) : memory_(memory), is_lazy_(is_lazy) {}

  /// Makes each arena at least this large. Their contents are lost.
  void reserve(std::span<const size_t> bytes);
  Buffer* arena(size_t number) const { return arenas_[number].buffer.get(); }

 private:
  struct Arena {
    std::shared_ptr<Buffer> buffer;
    int roomy_runs = 0;
  };

  Memory& memory_;
  bool is_lazy_;
  std::vector<Arena> arenas_;
};

}  // namespace tenun
