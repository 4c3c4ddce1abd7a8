custom_target('rooms', output: 'rooms.checked', command: files('../../tools/check-rooms'), capture: true,
  build_always_stale: true, build_by_default: true)

common_dep = declare_dependency(
  link_with: static_library('common', 'common/accounts.cpp', 'common/failure.cpp', 'common/flaw.cpp',
    'common/reason.cpp', dependencies: proto_dep),
  dependencies: [proto_dep, sodium_dep])

router_dep = declare_dependency(
  link_with: static_library('router',
    'router/arrivals.cpp', 'router/clients.cpp', 'router/departures.cpp', 'router/exits.cpp', 'router/id_index.cpp',
    'router/lifetimes.cpp', 'router/records.cpp', 'router/route_table.cpp', 'router/router.cpp', 'router/transitions.cpp',
    dependencies: common_dep),
  dependencies: common_dep)

verbs_headers_dep = dependency('libibverbs').partial_dependency(compile_args: true, includes: true)
core_dep = declare_dependency(
  link_with: static_library('core',
    'programs/bindings.cpp', 'programs/call_logs.cpp', 'programs/connections.cpp', 'programs/contexts.cpp',
    'programs/address_watch.cpp', 'programs/event_queues.cpp', 'programs/source_ports.cpp',
    'programs/hand_offs.cpp', 'programs/id_setup.cpp', 'programs/ids.cpp', 'programs/listeners.cpp', 'programs/memberships.cpp',
    'programs/notes.cpp', 'programs/programs.cpp', 'programs/rules.cpp', 'programs/sessions.cpp', 'programs/views.cpp',
    'handshake/addressing.cpp', 'handshake/connection.cpp', 'handshake/mad_handshake.cpp', 'handshake/messages.cpp',
    'handshake/qp_attr.cpp', 'handshake/receiver.cpp', 'handshake/pacer.cpp', 'handshake/sender.cpp',
    'kernel/back_end.cpp', 'kernel/claims.cpp', 'kernel/commands.cpp', 'kernel/handshake.cpp', 'kernel/parameters.cpp',
    'kernel/paths.cpp', 'kernel/schedule.cpp',
    'library/conversations.cpp', 'library/operations.cpp',
    'back_ends.cpp', 'blame.cpp', 'core.cpp', 'format1.cpp', 'id_lifecycle.cpp', 'raw_endpoints.cpp', 'restore.cpp',
    dependencies: [router_dep, verbs_headers_dep]),
  dependencies: router_dep)
