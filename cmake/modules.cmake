# Modules hold the parts with heavy dependencies. Each is loaded on first use from beside the core, and links
# what it needs of the core into itself.
option(SLUICE_ETCD "Build the etcd module, which needs libcurl and nlohmann-json" ON)

add_library(sluice_archive STATIC EXCLUDE_FROM_ALL)
target_link_libraries(sluice_archive PUBLIC sluice_core)
set(SLUICE_MODULES)

if(SLUICE_ETCD)
  find_package(CURL 7.87 REQUIRED)
  find_package(nlohmann_json REQUIRED)
  file(GLOB etcd_sources CONFIGURE_DEPENDS src/discovery/etcd/*.cpp)
  add_library(sluice_etcd MODULE ${etcd_sources})
  target_link_libraries(sluice_etcd PRIVATE sluice_archive CURL::libcurl nlohmann_json::nlohmann_json)
  target_link_options(sluice_etcd PRIVATE -Wl,--exclude-libs,ALL)
  list(APPEND SLUICE_MODULES sluice_etcd)
endif()

# For a program of this build, in the calling folder, that has the core linked in.
function(sluice_use_modules target)
  foreach(module ${SLUICE_MODULES})
    add_dependencies(${target} ${module})
    file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib${module}.so ${CMAKE_CURRENT_BINARY_DIR}/lib${module}.so SYMBOLIC)
  endforeach()
endfunction()
