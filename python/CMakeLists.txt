find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

# The engine is linked in, so the package depends on no libnixl that another package could replace.
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_bindings NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN sluice ${binding_sources})
target_link_libraries(_bindings PRIVATE sluice_core)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/exports.map "{ global: PyInit_*; local: *; };\n")
target_link_options(_bindings PRIVATE -Wl,--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)

nanobind_add_stub(_bindings_stub MODULE _bindings OUTPUT _bindings.pyi INCLUDE_PRIVATE
  PYTHON_PATH $<TARGET_FILE_DIR:_bindings> DEPENDS _bindings)

install(TARGETS _bindings ${SLUICE_MODULES} LIBRARY DESTINATION sluice COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_bindings.pyi DESTINATION sluice COMPONENT python EXCLUDE_FROM_ALL)
