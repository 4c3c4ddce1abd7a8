# The tests use these parts too.
sim_dep = declare_dependency(
  link_with: static_library('sim', 'capture.cpp', 'end.cpp', 'links.cpp', dependencies: [proto_dep, base_dep]),
  dependencies: [proto_dep, base_dep])

madmux_sim_exe = executable('madmux-sim',
  'exchange.cpp', 'fields.cpp', 'main.cpp', 'player.cpp', 'script.cpp', 'stage.cpp',
  dependencies: sim_dep, install: true)
