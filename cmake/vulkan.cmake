# Vulkan's headers, and glslang. Its loader is found at run time, and llvm.cmake hides all that is linked here.

target_include_directories(tenun SYSTEM PUBLIC $<BUILD_INTERFACE:${VULKAN_INCLUDE_DIR}>)
target_link_libraries(tenun PRIVATE glslang::SPIRV glslang::glslang glslang::glslang-default-resource-limits)
# glslang is built without the type information that this check of UBSan reads.
if(NOT MSVC)
  set_source_files_properties(src/emit/spirv.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
endif()
