# Compiles every Triton kernel for sm_80 and sm_90 with no GPU, so that ctest can check the machine
# code. Installing fastgda does not need this. See docs/gpu.md.
#
#   cmake -S . -B build/kernels -DPython_EXECUTABLE=$PWD/.venv/bin/python
#   cmake --build build/kernels -j 2 && ctest --test-dir build/kernels --output-on-failure
cmake_minimum_required(VERSION 3.20)
project(fastgda_kernels LANGUAGES NONE)
find_package(Python 3.14 REQUIRED COMPONENTS Interpreter)
enable_testing()

set(TRITON_DIR "" CACHE PATH "A folder with another version of Triton, from pip install --target")
if(TRITON_DIR AND NOT EXISTS ${TRITON_DIR}/triton)
  message(FATAL_ERROR "TRITON_DIR is ${TRITON_DIR}, which holds no triton package")
endif()
set(tools ${PROJECT_SOURCE_DIR}/tools)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS kernels/*gpu*.py)
file(GLOB launch_files CONFIGURE_DEPENDS tools/launches/*.py)
string(JOIN ":" python_path ${TRITON_DIR} ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/kernels)

function(compile_launches launches report)
  add_custom_command(
    OUTPUT ${report}
    COMMAND ${CMAKE_COMMAND} -E env --unset=TRITON_INTERPRET PYTHONPATH=${python_path}
            TRITON_CACHE_DIR=${PROJECT_BINARY_DIR}/cache
            ${Python_EXECUTABLE} ${tools}/compile_kernels.py ${launches} ${report}
    DEPENDS ${launches} ${sources} ${tools}/compile_kernels.py ${tools}/operands.py
    VERBATIM)
endfunction()

foreach(launches ${launch_files})
  cmake_path(GET launches STEM name)
  compile_launches(${launches} ${name}.json)
  list(APPEND reports ${name}.json)
endforeach()
compile_launches(${PROJECT_SOURCE_DIR}/tests/tools/faulty_kernels.py faulty.json)
add_custom_target(kernels ALL DEPENDS ${reports} faulty.json)

# Each check must pass the real kernels, and must name the kernel that was written to break it.
function(add_check check culprit)
  set(command ${Python_EXECUTABLE} ${tools}/check_kernels.py ${check})
  add_test(NAME ${check} COMMAND ${command} ${reports})
  add_test(NAME ${check}_can_fail COMMAND ${command} faulty.json)
  set_tests_properties(${check}_can_fail PROPERTIES PASS_REGULAR_EXPRESSION "FAULT: [^ ]*${culprit}")
endfunction()

add_check(spills spilling)
add_check(shared_memory oversized)
add_check(tensor_cores scalar_product)
add_check(pipelining scalar_product)
add_check(coverage fastgda_kernels.infonce.gpu)
