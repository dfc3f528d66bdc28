cmake_minimum_required(VERSION 3.10)
project(ucx_examples C)

find_package(ucx 1.22 REQUIRED)

foreach(example tagged_messages remote_memory client_server)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE ucx::ucp)
endforeach()
