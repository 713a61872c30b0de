# For macOS from Linux. The package `ziglang` has Clang, Apple's C headers, libc++ and a linker. `triple` names the system.

set(CMAKE_SYSTEM_NAME Darwin)
file(GLOB zig ${CMAKE_CURRENT_LIST_DIR}/../../.venv/lib/python3*/site-packages/ziglang/zig)
set(CMAKE_C_COMPILER ${zig} cc -target ${triple})
set(CMAKE_CXX_COMPILER ${zig} c++ -target ${triple})
find_program(CMAKE_AR llvm-ar-19 NO_CMAKE_FIND_ROOT_PATH)
find_program(CMAKE_RANLIB llvm-ranlib-19 NO_CMAKE_FIND_ROOT_PATH)
find_program(CMAKE_STRIP llvm-strip-19 NO_CMAKE_FIND_ROOT_PATH)
find_program(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool-19 NO_CMAKE_FIND_ROOT_PATH)

set(CMAKE_CXX_FLAGS_INIT "-g0 -fno-sanitize=undefined")
# There is no LLVM to link, and no Python. The tests look at what is left open.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-undefined dynamic_lookup")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-undefined dynamic_lookup")
set(CMAKE_CXX_LINKER_LAUNCHER ${CMAKE_CURRENT_LIST_DIR}/link-with-zig.sh)

include(${CMAKE_CURRENT_LIST_DIR}/find_in_prefixes.cmake)
