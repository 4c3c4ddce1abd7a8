plain_dep = declare_dependency(
  link_with: static_library('plain-verbs', 'plain.cpp', dependencies: [rdmacm_dep, verbs_dep, madmux_dep]),
  dependencies: [rdmacm_dep, verbs_dep, madmux_dep, threads_dep])
executable('lab-socket-tests',
  'listener_test.cpp', 'message_test.cpp', 'passing_test.cpp', 'safety_test.cpp', 'transfer_test.cpp',
  override_options: one_unit, dependencies: [plain_dep, gtest_dep])
executable('lab-socket-bench', 'bench.cpp', dependencies: plain_dep)
executable('lab-smb', 'smb.cpp', dependencies: plain_dep)
executable('lab-nvme-target', 'nvme_target.cpp', dependencies: madmux_dep)
executable('lab-stored-echo', 'stored_echo.cpp', dependencies: [madmux_dep, systemd_dep])
