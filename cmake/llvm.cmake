# Links LLVM into the core statically. exports.cmake hides it: drivers and other libraries bring their own copies into a
# process.

ask_llvm(llvm_archives --link-static --libfiles orcjit native nvptx scalaropts)
separate_arguments(llvm_archives NATIVE_COMMAND "${llvm_archives}")

target_include_directories(tenun SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_link_libraries(tenun PRIVATE ${llvm_archives} ${ZSTD_ARCHIVE} ${Z_ARCHIVE} ${CMAKE_DL_LIBS})
if(APPLE)
  target_link_options(tenun PRIVATE "LINKER:-dead_strip")
else()
  target_link_options(tenun PRIVATE "LINKER:--gc-sections" "LINKER:--as-needed")
endif()

# Machine code on disk is keyed by the emitter's sources, so that a change to them cannot meet a stale entry.
file(GLOB emitter_sources src/emit/* src/device/vulkan/loop_limit.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${emitter_sources})
foreach(source IN LISTS emitter_sources)
  file(SHA256 ${source} source_digest)
  string(SHA256 emitter_digest "${emitter_digest}${source_digest}")
endforeach()
set_source_files_properties(src/emit/llvm_object.cpp src/emit/c_printer.cpp PROPERTIES COMPILE_DEFINITIONS
                            TENUN_EMITTER_DIGEST="${emitter_digest}")
