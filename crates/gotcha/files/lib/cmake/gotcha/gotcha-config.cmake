# find_package(gotcha) gives the imported target `gotcha`. Paths are relative to this file, so the prefix can move.
get_filename_component(_gotcha_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_gotcha_prefix "${_gotcha_prefix}/../../.." ABSOLUTE)

set(gotcha_INCLUDE_DIR "${_gotcha_prefix}/include")
set(gotcha_INCLUDE_DIRS "${gotcha_INCLUDE_DIR}")
set(gotcha_LIBRARY_PATH "${_gotcha_prefix}/lib")
set(gotcha_LIBRARIES gotcha)
unset(_gotcha_prefix)

if(NOT TARGET gotcha)
  add_library(gotcha SHARED IMPORTED)
  set_target_properties(gotcha PROPERTIES
    IMPORTED_LOCATION "${gotcha_LIBRARY_PATH}/libgotcha.so.2.4.2"
    IMPORTED_SONAME libgotcha.so.2
    INTERFACE_INCLUDE_DIRECTORIES "${gotcha_INCLUDE_DIR}")
endif()
