test('library',
  executable('library-tests',
    'connection_test.cpp', 'errors_test.cpp', 'handoff_test.cpp', 'listener_test.cpp', 'multicast_test.cpp',
    'ownership_test.cpp', 'protocol_test.cpp', 'session_test.cpp', 'users_test.cpp', 'waiting_test.cpp',
    override_options: one_unit,
    dependencies: [test_support_dep, base_dep, madmux_dep]),
  protocol: 'gtest', depends: madmuxd_exe, timeout: 600, priority: 2)

# Apart, since the public header and src/base each have a madmux::Error.
test('wrapper', executable('wrapper-tests', 'wrapper_test.cpp', dependencies: [test_support_dep, base_dep, madmux_dep]),
  protocol: 'gtest', depends: madmuxd_exe, timeout: 300)
