#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace tenun {

/// The content of a regular file. A large one is mapped, so that only the pages in use take memory.
class FileBytes {
 public:
  /// Throws UsageError if the file cannot be read.
  explicit FileBytes(const std::filesystem::path& file);
  ~FileBytes();
  FileBytes(const FileBytes&) = delete;
  FileBytes& operator=(const FileBytes&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }
  bool is_mapped() const { return copy_ == nullptr; }

  /// Throws UsageError if the file is mapped and has been written since, in which case its bytes must not be read.
  /// Removing it, or moving another file into its place, does no harm.
  void check_unchanged() const;

 private:
  struct Version {
    uint64_t inode = 0;
    int64_t size = 0;
    int64_t nanoseconds = 0;
  };

  std::filesystem::path file_;
  Version version_;
  std::unique_ptr<std::byte[]> copy_;
  std::span<const std::byte> bytes_;
};

/// Gives back the memory of a part of a mapped file. It comes back by itself when the part is read.
void release_mapped(std::span<const std::byte> part);

}  // namespace tenun
