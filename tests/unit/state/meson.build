test('state', executable('state-tests', 'failure_test.cpp', 'format_test.cpp', 'saver_test.cpp',
    override_options: one_unit,
    dependencies: [gtest_dep, state_dep]),
  protocol: 'gtest', timeout: 300)
