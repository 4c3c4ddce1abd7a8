kernel_cm_deps = [base_dep, core_dep, netlink_dep, verbs_headers_dep]
kernel_cm_dep = declare_dependency(
  link_with: static_library('kernel_cm',
    'command_pool.cpp', 'event_channel.cpp', 'rdma_netlink.cpp', 'receipts.cpp', 'resources.cpp',
    dependencies: kernel_cm_deps),
  dependencies: kernel_cm_deps)
