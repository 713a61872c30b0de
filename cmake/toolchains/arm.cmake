# For Arm Linux from x86-64, with the headers and runtime of Debian's cross-compiler. Clang takes half of GCC's time.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(triple aarch64-linux-gnu)
include(${CMAKE_CURRENT_LIST_DIR}/clang.cmake)
