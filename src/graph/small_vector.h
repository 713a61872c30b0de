#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <type_traits>

namespace tenun {

/// A vector of plain values that holds up to `kInline` of them without the heap. Unlike those of `std::vector`, its
/// iterators and references end when it is moved, as when the graph that holds it grows.
template <typename T, size_t kInline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // NOLINT(modernize-use-equals-default): the room stays uninitialised.
  explicit SmallVector(size_t count, T value = {}) { resize(count, value); }
  template <std::input_iterator Iterator>
  SmallVector(Iterator first, Iterator last) {
    if constexpr (std::random_access_iterator<Iterator>) reserve(last - first);
    for (; first != last; ++first) push_back(static_cast<T>(*first));
  }
  SmallVector(std::initializer_list<T> values) { copy_from(values.begin(), values.size()); }
  SmallVector(const SmallVector& other) { copy_from(other.data_, other.size_); }
  SmallVector(SmallVector&& other) noexcept { take_from(other); }
  ~SmallVector() { free_heap(); }

  SmallVector& operator=(const SmallVector& other) {
    if (this != &other) copy_from(other.data_, other.size_);
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this != &other) take_from(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }
  T& operator[](size_t place) { return data_[asserted(place)]; }
  const T& operator[](size_t place) const { return data_[asserted(place)]; }
  T& at(size_t place) { return data_[checked(place)]; }
  const T& at(size_t place) const { return data_[checked(place)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size_ - 1]; }
  const T& back() const { return (*this)[size_ - 1]; }

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void resize(size_t count, T value = {}) {
    reserve(count);
    for (size_t place = size_; place < count; ++place) std::construct_at(data_ + place, value);
    size_ = count;
  }
  void clear() { size_ = 0; }
  void assign(size_t count, T value) { *this = SmallVector(count, value); }
  template <std::input_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    *this = SmallVector(first, last);
  }
  void push_back(T value) {
    reserve(size_ + 1);
    std::construct_at(data_ + size_++, value);
  }
  T& emplace_back(T value = {}) {
    push_back(value);
    return back();
  }
  void pop_back() { --size_; }

  T* insert(const T* position, T value) { return insert(position, 1, value); }
  T* insert(const T* position, size_t count, T value) {
    const ptrdiff_t place = position - data_;
    resize(size_ + count);
    std::copy_backward(data_ + place, end() - count, end());
    std::fill_n(data_ + place, count, value);
    return data_ + place;
  }
  T* insert(const T* position, std::initializer_list<T> values) {
    return insert(position, values.begin(), values.end());
  }
  template <std::input_iterator Iterator>
  T* insert(const T* position, Iterator first, Iterator last) {
    const SmallVector values(first, last);
    T* const gap = insert(position, values.size(), T());
    std::ranges::copy(values, gap);
    return gap;
  }
  T* erase(const T* position) { return erase(position, position + 1); }
  T* erase(const T* first, const T* last) {
    T* const gap = data_ + (first - data_);
    size_ = std::copy(gap + (last - first), end(), gap) - data_;
    return gap;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend std::weak_ordering operator<=>(const SmallVector& a, const SmallVector& b) {
    if (std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end())) return std::weak_ordering::less;
    return a == b ? std::weak_ordering::equivalent : std::weak_ordering::greater;
  }
  friend void erase_if(SmallVector& list, const auto& predicate) {
    list.erase(std::remove_if(list.begin(), list.end(), predicate), list.end());
  }

 private:
  bool is_inline() const { return data_ == room_; }

  size_t checked(size_t place) const {
    if (place >= size_) throw std::out_of_range("a list of sizes has no such element");
    return place;
  }

  /// Checks where the standard containers do.
  size_t asserted(size_t place) const {
#ifdef _GLIBCXX_ASSERTIONS
    return checked(place);
#else
    return place;
#endif
  }

  void free_heap() {
    if (!is_inline()) std::allocator<T>().deallocate(data_, capacity_);
  }

  [[gnu::noinline]] void grow(size_t count) {
    const size_t capacity = std::max(count, 2 * capacity_);
    T* const data = std::allocator<T>().allocate(capacity);
    std::uninitialized_copy_n(data_, size_, data);
    free_heap();
    data_ = data;
    capacity_ = capacity;
  }

  /// For so few elements, a loop is faster than a call of `memcpy`.
  void copy_from(const T* values, size_t count) {
    reserve(count);
    for (size_t place = 0; place < count; ++place) std::construct_at(data_ + place, values[place]);
    size_ = count;
  }

  void take_from(SmallVector& other) {
    if (other.is_inline()) {
      copy_from(other.data_, other.size_);
    } else {
      free_heap();
      data_ = other.data_;
      size_ = other.size_;
      capacity_ = other.capacity_;
      other.data_ = other.room_;
      other.capacity_ = kInline;
    }
    other.size_ = 0;
  }

  T* data_ = room_;
  size_t size_ = 0;
  size_t capacity_ = kInline;
  union {
    T room_[kInline];  // NOLINT(*-avoid-c-arrays)
  };
};

}  // namespace tenun
