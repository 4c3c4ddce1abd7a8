base_deps = [cap_dep, fmt_dep, uv_dep, threads_dep]
base_dep = declare_dependency(
  link_with: static_library('base',
    'acceptor.cpp', 'deputy.cpp', 'descriptors.cpp', 'event_loop.cpp', 'guarded_copy.cpp', 'log.cpp', 'memory.cpp',
    'process.cpp', 'stored_names.cpp', 'text.cpp', 'unix_socket.cpp',
    include_directories: root_inc, dependencies: base_deps),
  include_directories: root_inc,
  dependencies: base_deps)
