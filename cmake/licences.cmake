# Puts the licences of all that is linked or included into the wheel, as the packages on this system give them.

file(GLOB_RECURSE nanobind_texts ${nanobind_ROOT}/../../nanobind-*.dist-info/LICENSE*)
file(GLOB robin_map_texts ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h)
# Debian's texts refer to this one.
file(GLOB apache_texts /usr/share/common-licenses/Apache-2.0)
foreach(name nanobind robin_map apache)
  list(TRANSFORM ${name}_texts PREPEND "${name}=")
  list(APPEND licences ${${name}_texts})
endforeach()

foreach(entry IN LISTS licences)
  string(REGEX MATCH "([^=]+)=(.+)" entry "${entry}")
  install(FILES ${CMAKE_MATCH_2} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${CMAKE_MATCH_1})
endforeach()
