daemon_tests = executable('daemon-tests',
  'guests_test.cpp', 'restart_test.cpp', 'sick_host_test.cpp', 'size_test.cpp', 'start_stop_test.cpp',
  override_options: one_unit,
  dependencies: [test_support_dep, state_dep])
foreach suite : ['Guests', 'Restart', 'SickHost', 'Size', 'StartStop']
  test('daemon-' + suite.to_lower(), daemon_tests, args: '--gtest_filter=@0@*:*/@0@*'.format(suite),
    depends: madmuxd_exe, protocol: 'gtest', timeout: 600)
endforeach
