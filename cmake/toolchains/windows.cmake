# For Windows from Linux, with MinGW-w64's headers and runtime. Clang compiles, as it gives `thread_local` the system's
# own storage: GCC's emulation of that is freed before the destructors run.

set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(triple x86_64-w64-mingw32)
set(CMAKE_RC_COMPILER ${triple}-windres)
set(linker_flags "-static -pthread ${CMAKE_CURRENT_LIST_DIR}/call_once.cpp")
# MinGW-w64 10 and Clang 19 would both define it.
set(CMAKE_CXX_FLAGS_INIT -D__INTRINSIC_DEFINED___cpuidex)
include(${CMAKE_CURRENT_LIST_DIR}/clang.cmake)
