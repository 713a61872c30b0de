# Vulkan's headers, and glslang. Its loader is found at run time, and llvm.cmake hides all that is linked here.

find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED)
# Debian's glslang names this package's targets without finding it.
find_package(SPIRV-Tools-opt CONFIG QUIET)
find_package(glslang CONFIG REQUIRED)

target_include_directories(tenun SYSTEM PUBLIC $<BUILD_INTERFACE:${VULKAN_INCLUDE_DIR}>)
target_link_libraries(tenun PRIVATE glslang::SPIRV glslang::glslang glslang::glslang-default-resource-limits)
# glslang is built without the type information that this check of UBSan reads.
set_source_files_properties(src/emit/spirv.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
