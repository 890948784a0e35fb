# Finds the system's libraries: the targets PkgConfig::glib, PkgConfig::sodium, PkgConfig::libraries
# and llhttp, and PkgConfig::munge if it is there.
find_package(PkgConfig REQUIRED)
pkg_check_modules(glib REQUIRED IMPORTED_TARGET glib-2.0>=2.74)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
pkg_search_module(lua REQUIRED lua5.4 lua-5.4 lua54 lua>=5.4)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET ${lua_MODULE_NAME}
                  libuv jansson libcurl sqlite3 openssl yaml-0.1 libzstd libarchive libsystemd)

if(DAMPER_MUNGE)
  pkg_check_modules(munge IMPORTED_TARGET munge)
endif()

pkg_check_modules(system_llhttp QUIET IMPORTED_TARGET libllhttp)
if(system_llhttp_FOUND)
  add_library(llhttp INTERFACE)
  target_link_libraries(llhttp INTERFACE PkgConfig::system_llhttp)
  return()
endif()

# Debian 12 and Ubuntu ship llhttp only as sources.
find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp)
find_path(LLHTTP_HEADER_DIR llhttp.h PATHS /usr/share/include/llhttp)
if(NOT LLHTTP_SOURCE_DIR OR NOT LLHTTP_HEADER_DIR)
  message(FATAL_ERROR "llhttp was not found: install libllhttp-dev or node-llhttp, or use ./run build")
endif()
file(GLOB llhttp_sources ${LLHTTP_SOURCE_DIR}/*.c)
add_library(llhttp STATIC ${llhttp_sources})
target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_HEADER_DIR})
# Without strict mode a lone CR passes in a header.
target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
