# A user's project, built against the installed package.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)
find_package(nixl REQUIRED)
add_executable(user ${SOURCE})
target_link_libraries(user PRIVATE nixl::nixl)
