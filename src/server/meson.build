server_deps = [core_dep, fabric_dep, kernel_cm_dep, state_dep, systemd_dep]
server_dep = declare_dependency(
  link_with: static_library('server',
    'drain_watch.cpp', 'fd_store.cpp', 'gatekeeper.cpp', 'guest_socket.cpp', 'guests.cpp', 'inbox.cpp', 'lobby.cpp',
    'group_joiner.cpp', 'keeper.cpp', 'kernel_link.cpp', 'kernel_trace.cpp', 'neighbour_watch.cpp', 'passed_fd.cpp', 'path_finder.cpp',
    'port_set.cpp', 'program_admission.cpp',
    'program_socket.cpp', 'program_sockets.cpp', 'worker.cpp',
    dependencies: server_deps),
  dependencies: server_deps)
