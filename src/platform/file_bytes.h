#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace tenun {

/// The content that a regular file had when it was read, whatever happens to the file later. A large one is copied to a
/// temporary file without a name, which is mapped, so that only the pages in use take memory. Without room for that, it
/// is held in memory as a small one is.
class FileBytes {
 public:
  /// Throws UsageError if the file cannot be read.
  explicit FileBytes(const std::filesystem::path& file);
  ~FileBytes();
  FileBytes(const FileBytes&) = delete;
  FileBytes& operator=(const FileBytes&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }
  bool is_mapped() const { return copy_ == nullptr; }

 private:
  std::unique_ptr<std::byte[]> copy_;
  std::span<const std::byte> bytes_;
};

/// Gives back the memory of a part of a mapped file. It comes back by itself when the part is read.
void release_mapped(std::span<const std::byte> part);

}  // namespace tenun
