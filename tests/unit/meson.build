unit_tests = executable('unit-tests',
  'address_ledger_test.cpp', 'base_test.cpp', 'bulk_brake_test.cpp', 'delivery_test.cpp', 'fabric_test.cpp',
  'fd_store_test.cpp', 'kernel_cm_test.cpp', 'netdevs_test.cpp', 'recent_refusals_test.cpp',
  'resources_test.cpp', 'sender_test.cpp', 'source_addresses_test.cpp', 'state_test.cpp',
  cpp_args: '-DDATA_DIR="@0@"'.format(meson.project_source_root() / 'tests/data'),
  link_args: '-Wl,--wrap=ioctl',  # see delivery_test.cpp
  override_options: one_unit,
  dependencies: [gtest_dep, server_dep, test_support_dep])
test('unit', unit_tests, protocol: 'gtest', timeout: 300, depends: madmuxd_exe)

subdir('router')
subdir('state')
subdir('cm')
