test('preload',
  executable('preload-tests', 'ownership_test.cpp', 'preload_test.cpp', 'undisturbed_test.cpp', 'user_events_test.cpp',
    override_options: one_unit,
    cpp_args: '-DMADMUX_RUN_PATH="@0@"'.format(madmux_run_exe.full_path()),
    link_with: preload_lib,
    link_args: ['-Wl,--no-as-needed', preload_lib.full_path()],  # a sanitizer has the same symbols
    dependencies: [test_support_dep, base_dep]),
  protocol: 'gtest', depends: [madmuxd_exe, madmux_run_exe, preload_lib], timeout: 300)
