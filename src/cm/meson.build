cm_dep = declare_dependency(
  link_with: static_library('cm',
    'addressing.cpp', 'bindings.cpp', 'cm.cpp', 'cm_calls.cpp', 'cm_events.cpp', 'cm_handshake.cpp',
    'cm_inbound.cpp', 'cm_ownership.cpp', 'cm_raw.cpp', 'cm_saving.cpp', 'cm_sessions.cpp', 'messages.cpp',
    'request_window.cpp', 'views.cpp',
    dependencies: router_dep),
  dependencies: router_dep)
