# The device `arm` of the device suite. It is a module apart, with the emitter in it again, so that the core needs no
# second code generator.
add_custom_command(OUTPUT run_kernel DEPENDS run_kernel.cpp
                   COMMAND aarch64-linux-gnu-g++ -O1 -Wl,--as-needed ${CMAKE_CURRENT_SOURCE_DIR}/run_kernel.cpp -o run_kernel)

file(GLOB emitter ${PROJECT_SOURCE_DIR}/src/emit/llvm_*.cpp)
list(FILTER emitter EXCLUDE REGEX ptx)
add_library(arm_device MODULE arm_device.cpp ${emitter} run_kernel)
target_compile_definitions(arm_device PRIVATE TENUN_EMITTER_DIGEST="${emitter_digest}")
set_source_files_properties(arm_device.cpp PROPERTIES COMPILE_DEFINITIONS RUN_KERNEL="${CMAKE_CURRENT_BINARY_DIR}/run_kernel")
target_include_directories(arm_device SYSTEM PRIVATE ${llvm_include_dir})
ask_llvm(archives --link-static --libfiles aarch64 native nvptx scalaropts)
separate_arguments(archives NATIVE_COMMAND "${archives}")
target_link_libraries(arm_device PRIVATE tenun ${archives} ${ZSTD_ARCHIVE} ${Z_ARCHIVE})
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: make_arm_device; local: *; };\n")
target_link_options(arm_device PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
