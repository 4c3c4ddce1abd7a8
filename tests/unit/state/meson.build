test('state', executable('state-tests', 'failure_test.cpp', 'format_test.cpp', 'keeper_test.cpp',
    dependencies: [gtest_dep, state_dep]),
  protocol: 'gtest', timeout: 300)
