# Links LLVM into the core statically. exports.cmake hides it: drivers and other libraries bring their own copies into a
# process.

# The linker takes from them only what the core uses. GNU's must be told to search them until nothing is missing.
cmake_path(GET LLVM_CORE_ARCHIVE PARENT_PATH llvm_folder)
file(GLOB llvm_archives ${llvm_folder}/${CMAKE_STATIC_LIBRARY_PREFIX}LLVM*${CMAKE_STATIC_LIBRARY_SUFFIX})
if(LINUX)
  set(llvm_archives "$<LINK_GROUP:RESCAN,${llvm_archives}>")
endif()

target_include_directories(tenun SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_link_libraries(tenun PRIVATE "${llvm_archives}" ${ZSTD_ARCHIVE} ${Z_ARCHIVE} ${CMAKE_DL_LIBS})
if(WIN32)
  target_link_libraries(tenun PRIVATE advapi32 ntdll ole32 psapi shell32 uuid ws2_32)
endif()
if(APPLE)
  target_link_options(tenun PRIVATE "LINKER:-dead_strip")
elseif(LINUX)
  target_link_options(tenun PRIVATE "LINKER:--gc-sections" "LINKER:--as-needed")
elseif(NOT MSVC)
  target_link_options(tenun PRIVATE "LINKER:--gc-sections")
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
