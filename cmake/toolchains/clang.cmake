# Clang for the system that `triple` names. It links with `linker_flags`.

set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_C_COMPILER_TARGET ${triple})
set(CMAKE_CXX_COMPILER_TARGET ${triple})
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld ${linker_flags}")
endforeach()

include(${CMAKE_CURRENT_LIST_DIR}/find_in_prefixes.cmake)
