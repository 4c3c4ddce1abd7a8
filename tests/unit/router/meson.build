test('router',
  executable('router-tests', 'fairness_test.cpp', 'lifetime_test.cpp', 'routing_test.cpp', dependencies: [gtest_dep, router_dep]),
  protocol: 'gtest', timeout: 300)
