control_test_args = '-DMADMUXCTL_PATH="@0@"'.format(madmuxctl_exe.full_path())

test('control',
  executable('control-test', 'commands_test.cpp', 'doctor_test.cpp', 'failures_test.cpp', 'guards_test.cpp', 'kernel_ids_test.cpp',
    'naming_test.cpp', 'network_test.cpp', 'record_test.cpp', 'settings_test.cpp', 'tables_test.cpp', record_source,
    kernel_row_sources, cpp_args: control_test_args, override_options: one_unit,
    dependencies: [test_support_dep, base_dep, json_dep, madmux_dep, verbs_headers_dep]),
  protocol: 'gtest', depends: [madmuxd_exe, madmuxctl_exe], timeout: 600, priority: 2)

executable('listing-scale', 'listing_scale.cpp',
  cpp_args: control_test_args, dependencies: [test_support_dep, base_dep], build_by_default: false)
