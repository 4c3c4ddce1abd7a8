test('router',
  executable('router-tests', 'fairness_test.cpp', 'lifetime_test.cpp', 'routing_test.cpp', override_options: one_unit,
    dependencies: [gtest_dep, router_dep]),
  protocol: 'gtest', timeout: 300)
