set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(triple x86_64-macos.14.0)
include(${CMAKE_CURRENT_LIST_DIR}/zig.cmake)
