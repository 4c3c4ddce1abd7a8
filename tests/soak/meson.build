test('soak', executable('soak', 'soak.cpp', dependencies: [test_support_dep, base_dep]),
  protocol: 'gtest', depends: madmuxd_exe, timeout: 600)
