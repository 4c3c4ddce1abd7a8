# The preload links these objects privately, so that a program's own libmadmux does not meet its copy.
madmux_objects = static_library('madmux-objects',
  'call_queue.cpp', 'calls.cpp', 'client.cpp', 'context.cpp', 'groups.cpp', 'inbox.cpp', 'known_ids.cpp', 'link.cpp',
  'names.cpp', 'open.cpp', 'private_fd.cpp', 'readiness.cpp', 'route.cpp', 'socket.cpp', 'ticket.cpp',
  include_directories: root_inc, dependencies: threads_dep, pic: true)
madmux_static_dep = declare_dependency(link_with: madmux_objects, include_directories: root_inc,
  dependencies: threads_dep)

madmux_lib = shared_library('madmux',
  'sockets/commands.cpp', 'sockets/connections.cpp', 'sockets/launch.cpp', 'sockets/messages.cpp',
  'sockets/regions.cpp', 'sockets/state.cpp',
  include_directories: root_inc,
  link_whole: madmux_objects,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libmadmux.map',
  link_depends: 'libmadmux.map',
  dependencies: [threads_dep, dependency('dl')],
  version: meson.project_version(),
  install: true)
madmux_dep = declare_dependency(link_with: madmux_lib, include_directories: root_inc)

install_subdir(meson.project_source_root() / 'include/madmux', install_dir: get_option('includedir'))
import('pkgconfig').generate(madmux_lib, name: 'libmadmux', description: 'RDMA connections through madmuxd')
