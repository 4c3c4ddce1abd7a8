common_dep = declare_dependency(
  link_with: static_library('common', 'common/reason.cpp', dependencies: proto_dep),
  dependencies: proto_dep)

router_dep = declare_dependency(
  link_with: static_library('router',
    'router/id_index.cpp', 'router/records.cpp', 'router/route_table.cpp', 'router/router.cpp',
    'router/router_inbound.cpp', 'router/router_lifetime.cpp', 'router/router_outbound.cpp', 'router/transitions.cpp',
    dependencies: common_dep),
  dependencies: common_dep)
