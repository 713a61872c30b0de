#include "platform/file_bytes.h"

#include "platform/error.h"

#ifdef _WIN32

#include <fstream>

namespace tenun {

// A mapped file could be neither replaced nor removed here, so each is read whole.
FileBytes::FileBytes(const std::filesystem::path& file) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(file, error);
  if (error) throw UsageError("cannot read {}: {}", file.string(), error.message());
  copy_ = std::make_unique_for_overwrite<std::byte[]>(size);
  bytes_ = {copy_.get(), size};
  if (!std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(copy_.get()), std::ssize(bytes_))) {
    throw UsageError("cannot read {}: {}", file.string(), std::generic_category().message(errno));
  }
}

FileBytes::~FileBytes() = default;
void FileBytes::check_unchanged() const {}
void release_mapped(std::span<const std::byte> /*part*/) {}

}  // namespace tenun

#else

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace tenun {
namespace {

/// A smaller file is read whole, which costs little and lets its owner overwrite it.
constexpr size_t kLeastMapped = size_t{8} << 20;

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

int64_t modified(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

}  // namespace

FileBytes::FileBytes(const std::filesystem::path& file) : file_(file.empty() ? file : std::filesystem::absolute(file)) {
  const auto failure = [&](std::string_view reason) { return UsageError("cannot read {}: {}", file.string(), reason); };
  const auto system_failure = [&] { return failure(std::generic_category().message(errno)); };
  // Opening a pipe would otherwise wait for its writer.
  const Descriptor opened{open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status{};
  if (opened.number < 0 || fstat(opened.number, &status) != 0) throw system_failure();
  if (!S_ISREG(status.st_mode)) throw failure("it is not a regular file");
  version_ = {status.st_ino, status.st_size, modified(status)};
  const auto size = static_cast<size_t>(status.st_size);
  if (size >= kLeastMapped) {
    const void* mapping = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, opened.number, 0);
    if (mapping == MAP_FAILED) throw system_failure();
    bytes_ = {static_cast<const std::byte*>(mapping), size};
    return;
  }
  copy_ = std::make_unique_for_overwrite<std::byte[]>(size);
  bytes_ = {copy_.get(), size};
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(opened.number, copy_.get() + done, size - done);
    if (count == 0) throw failure("it has shrunk while being read");
    if (count < 0 && errno != EINTR) throw system_failure();
    if (count > 0) done += count;
  }
}

FileBytes::~FileBytes() {
  if (is_mapped()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void FileBytes::check_unchanged() const {
  struct stat status{};
  if (!is_mapped() || stat(file_.c_str(), &status) != 0 || status.st_ino != version_.inode) return;
  if (status.st_size == version_.size && modified(status) == version_.nanoseconds) return;
  throw UsageError("{} has been written since it was loaded, and is still in use. Load it again.", file_.string());
}

void release_mapped(std::span<const std::byte> part) {
  const size_t into_page = reinterpret_cast<uintptr_t>(part.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - into_page, part.size() + into_page, MADV_DONTNEED);
}

}  // namespace tenun

#endif
