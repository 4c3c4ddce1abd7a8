config_tests = executable('config-tests', 'parser_test.cpp', 'policy_test.cpp',
  cpp_args: ['-DMADMUXCTL_PATH="@0@"'.format(madmuxctl_exe.full_path()),
             '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root())],
  override_options: one_unit,
  dependencies: [config_dep, test_support_dep])
test('config', config_tests, protocol: 'gtest', timeout: 300, depends: [madmuxd_exe, madmuxctl_exe])
