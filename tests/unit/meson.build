unit_tests = executable('unit-tests',
  'base_test.cpp', 'delivery_test.cpp', 'fabric_test.cpp', 'sender_test.cpp', 'state_test.cpp',
  cpp_args: '-DSTATE_SAMPLE="@0@"'.format(meson.project_source_root() / 'tests/data/state-v1.bin'),
  dependencies: [gtest_dep, server_dep])
test('unit', unit_tests, protocol: 'gtest', timeout: 300)

if fs.exists('router/meson.build')
  subdir('router')
endif
