// What libstdc++'s std::call_once needs of its library. MinGW's has these variables only in GCC's emulation of
// thread-local storage, which code from Clang cannot reach.

// NOLINTBEGIN: the names are libstdc++'s.
namespace std {
__thread void* __once_callable;
__thread void (*__once_call)();
extern "C" void __once_proxy() { __once_call(); }
}  // namespace std
// NOLINTEND
