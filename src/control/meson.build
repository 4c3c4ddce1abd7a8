control_dep = declare_dependency(
  link_with: static_library('control',
    'collect.cpp', 'control_server.cpp', 'control_session.cpp', 'render.cpp', 'request.cpp', 'tap.cpp',
    dependencies: [server_dep, json_dep]),
  dependencies: server_dep)
