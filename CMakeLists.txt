cmake_minimum_required(VERSION 3.20)
project(damper VERSION 0.2.0 LANGUAGES C DESCRIPTION "A policy server for Spark executors")

option(DAMPER_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(DAMPER_MUNGE "Build with sign-in by MUNGE, if libmunge is installed" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g") # assertions stay on
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(DAMPER_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

include(core/libraries.cmake)

add_compile_definitions(_GNU_SOURCE DAMPER_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -Wvla -Wformat=2 -Werror -fno-plt)

# The layers, from the top. Each can include only those that it uses, and those that they use.
include(core/layer.cmake)
layer(base core/base ONLY_TOP USES PkgConfig::glib PkgConfig::sodium m)
layer(engine core/engine USES base) # and so it has no I/O, Lua or JSON
layer(json core/base/json USES base PkgConfig::libraries)
layer(os core/base/os USES json)
layer(codec core/codec USES engine json)
layer(http core/net/http USES os llhttp)
layer(kube core/net/kube USES os)
layer(lua bindings/lua USES engine os)
layer(host core/host USES codec http kube lua)

# A plug-in is a folder that uses the host, and no other plug-in.
layer(launch core/allocators/launch USES host) # what the allocators that start processes share
plugins(core/sources USES host)
plugins(core/allocators USES host launch)
plugins(core/stores USES host)
plugins(core/quota USES host)

layer(config core/config USES host)
layer(offline core/offline USES config)
layer(server core/server USES offline ${plugins})
layer(cli core/cli USES server)

if(TARGET PkgConfig::munge)
  target_link_libraries(os PRIVATE PkgConfig::munge)
  set_source_files_properties(core/base/os/munge.c PROPERTIES COMPILE_DEFINITIONS DAMPER_WITH_MUNGE)
endif()

include(core/base/embed.cmake)
damper_embed(base policies/*.lua bindings/lua/*.lua core/*.lua core/*.html core/*.css core/*.js
             core/*.svg core/*.json conf/starter/*.lua)

add_executable(damper core/cli/main.c)
target_link_libraries(damper PRIVATE cli)

# Where it is installed, jemalloc spares each request some work. ASan brings its own allocator.
pkg_check_modules(jemalloc QUIET IMPORTED_TARGET jemalloc)
if(jemalloc_FOUND AND NOT DAMPER_SANITIZE)
  # GLib makes the calls to malloc(), so the linker would take jemalloc for unused.
  target_link_libraries(damper PRIVATE "-Wl,--push-state,--no-as-needed" ${jemalloc_LINK_LIBRARIES}
                        "-Wl,--pop-state")
endif()

include(conf/package.cmake)
add_subdirectory(t)
