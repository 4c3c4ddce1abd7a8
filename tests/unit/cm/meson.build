test('cm',
  executable('cm-tests',
    'bindings_test.cpp', 'event_channels_test.cpp', 'fairness_test.cpp', 'host.cpp', 'infiniband_test.cpp', 'kernel_test.cpp',
    'networks_test.cpp', 'notes_test.cpp', 'ownership_test.cpp', 'pacing_test.cpp', 'repeats_test.cpp', 'rules_test.cpp',
    'saved_host.cpp', 'scene.cpp', 'sessions_test.cpp', 'spoiled_state_test.cpp', 'states_test.cpp',
    'traffic_test.cpp', 'upgrade_test.cpp',
    override_options: one_unit,
    dependencies: [gtest_dep, core_dep, state_dep]),
  protocol: 'gtest', timeout: 300)
