router_dep = declare_dependency(
  link_with: static_library('router',
    'counters.cpp', 'id_index.cpp', 'route_table.cpp', 'router.cpp', 'router_inbound.cpp',
    'router_lifetime.cpp', 'router_outbound.cpp', 'transitions.cpp',
    dependencies: proto_dep),
  dependencies: proto_dep)
