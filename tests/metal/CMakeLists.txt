# The test double of Metal and the Objective-C runtime. A program meets it by linking to it, or through LD_LIBRARY_PATH.
file(GLOB double_sources CONFIGURE_DEPENDS double/*.cpp)
add_library(metal_double SHARED ${double_sources})
target_include_directories(metal_double PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(metal_double PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(metal_double PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/metal_double)
# A fortified longjmp refuses to go to another stack.
target_compile_options(metal_double PRIVATE -U_FORTIFY_SOURCE)

find_program(METAL_DOUBLE_CLANG NAMES clang++-$ENV{LLVM_VERSION} clang++-19 clang++)
set_property(SOURCE double/compiler.cpp PROPERTY COMPILE_DEFINITIONS
             CLANG="${METAL_DOUBLE_CLANG}"
             INCLUDE_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/double/include"
             KERNEL_FOLDER="${PROJECT_BINARY_DIR}/metal_double/kernels")

add_executable(metal_tests double_test.cpp driver_test.cpp source_test.cpp)
target_link_libraries(metal_tests PRIVATE tenun metal_double GTest::gtest_main GTest::gmock Threads::Threads)
set_target_properties(metal_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(metal_tests PRIVATE DOUBLE_FOLDER="$<TARGET_FILE_DIR:metal_double>")
add_dependencies(metal_tests tenun-probe)
