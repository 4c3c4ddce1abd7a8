test('soak',
  executable('soak', 'soak.cpp', dependencies: [test_support_dep, base_dep],
    cpp_args: get_option('optimization') in ['plain', '0'] ? '-DKILLS=10' : '-DKILLS=100'),
  protocol: 'gtest', depends: madmuxd_exe, timeout: 600, priority: 2)  # the longest start first
test('programs soak',
  executable('programs-soak', 'programs_soak.cpp', dependencies: [test_support_dep, base_dep, madmux_dep]),
  protocol: 'gtest', depends: madmuxd_exe, timeout: 600)
