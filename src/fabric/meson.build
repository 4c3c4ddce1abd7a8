fabric_deps = [base_dep, common_dep, umad_dep, netlink_dep]
fabric_dep = declare_dependency(
  link_with: static_library('fabric',
    'address_placement.cpp', 'gid_table.cpp', 'host_addresses.cpp', 'kernel_release.cpp', 'netdevs.cpp', 'routes.cpp',
    'send_queue.cpp', 'sender_pool.cpp', 'source_addresses.cpp', 'sysfs.cpp', 'umad_port.cpp', 'wire_port.cpp',
    dependencies: fabric_deps),
  dependencies: fabric_deps)
