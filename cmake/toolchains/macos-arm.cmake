set(CMAKE_SYSTEM_PROCESSOR arm64)
set(triple aarch64-macos.14.0)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
