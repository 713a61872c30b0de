# The test double of NVIDIA's driver. A program meets it by linking to it, or through LD_LIBRARY_PATH.
file(GLOB double_sources CONFIGURE_DEPENDS double/*.cpp)
add_library(cuda_double SHARED ${double_sources})
target_include_directories(cuda_double PUBLIC ${PROJECT_SOURCE_DIR}/src)
set_target_properties(cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/cuda_double)

add_executable(cuda_tests double_test.cpp driver_test.cpp ptx_test.cpp)
target_link_libraries(cuda_tests PRIVATE tenun cuda_double GTest::gtest_main GTest::gmock Threads::Threads)
set_target_properties(cuda_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_INCLUDE_DIR)
  target_sources(cuda_tests PRIVATE declarations_test.cpp)
  target_include_directories(cuda_tests SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
endif()
