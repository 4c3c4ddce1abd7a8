server_sources = files('drain_watch.cpp', 'fd_store.cpp', 'gatekeeper.cpp', 'guest_link.cpp', 'guests.cpp',
  'inbox.cpp', 'port_set.cpp', 'state_keeper.cpp', 'worker.cpp')
server_deps = [fabric_dep, state_dep, systemd_dep]
server_args = []
if fs.exists('programs/meson.build')
  subdir('programs')  # adds to server_sources and server_deps
  server_args += '-DMADMUX_SERVES_PROGRAMS'
endif

server_dep = declare_dependency(
  link_with: static_library('server', server_sources, cpp_args: server_args, dependencies: server_deps),
  dependencies: server_deps)
