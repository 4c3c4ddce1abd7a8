test_support_dep = declare_dependency(
  link_with: static_library('test-support', 'child.cpp', 'test_daemon.cpp',
    cpp_args: '-DMADMUXD_PATH="@0@"'.format(madmuxd_exe.full_path()),
    dependencies: [sim_dep, gtest_dep]),
  dependencies: [sim_dep, gtest_dep])
# A test that uses it needs `depends: madmuxd_exe`.
