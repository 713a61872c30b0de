# Limits the core's symbols to those that exports.txt declares. The C++ tests reach into every part of the core, so a
# build with them exports the whole namespace. Neither exports what the core links statically.

option(TENUN_EXPORT_INTERNALS "Export all of the namespace tenun from the core" ${TENUN_TESTS})

set(declared_exports ${CMAKE_CURRENT_LIST_DIR}/exports.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${declared_exports})
file(STRINGS ${declared_exports} exported_names REGEX "^[A-Za-z]")
list(TRANSFORM exported_names PREPEND tenun::)
if(TENUN_EXPORT_INTERNALS)
  set(exported_names tenun)
endif()

# Apple's linker knows only mangled names, in which each part follows its length. The three forms are those of a
# function, a const member function, and a class's type information and virtual table.
set(exported_patterns "")
foreach(name IN LISTS exported_names)
  string(REPLACE "::" ";" parts ${name})
  set(mangled "")
  foreach(part IN LISTS parts)
    string(LENGTH ${part} length)
    string(APPEND mangled ${length}${part})
  endforeach()
  list(APPEND exported_patterns _ZN${mangled}* _ZNK${mangled}* _ZT?N${mangled}*)
endforeach()

set(export_file ${PROJECT_BINARY_DIR}/exports.map)
if(APPLE)
  list(JOIN exported_patterns "\n_" lines)
  file(CONFIGURE OUTPUT ${export_file} CONTENT "_${lines}\n")
  target_link_options(tenun PRIVATE "LINKER:-exported_symbols_list,${export_file}")
else()
  list(JOIN exported_patterns ";\n" lines)
  file(CONFIGURE OUTPUT ${export_file} CONTENT "{\nglobal:\n${lines};\nlocal: *;\n};\n")
  target_link_options(tenun PRIVATE "LINKER:--version-script=${export_file}")
endif()
set_property(TARGET tenun APPEND PROPERTY LINK_DEPENDS ${export_file})
