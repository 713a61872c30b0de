cmake_minimum_required(VERSION 3.25)
project(tenun VERSION 0.1.0 LANGUAGES C CXX)

option(TENUN_PYTHON "Build the Python module and the PyTorch bridge" ON)
option(TENUN_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra -ffp-contract=off)

find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "/src/frontend/")
add_library(tenun SHARED ${core_sources})
target_include_directories(tenun PUBLIC src)
target_include_directories(tenun SYSTEM PUBLIC ${FMT_INCLUDE_DIR} PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(tenun PRIVATE Threads::Threads)

if(TENUN_PYTHON)
  include(cmake/python.cmake)
endif()

if(TENUN_TESTS)
  find_package(GTest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(tenun_tests ${test_sources})
  target_link_libraries(tenun_tests PRIVATE tenun GTest::gtest_main GTest::gmock)
endif()
