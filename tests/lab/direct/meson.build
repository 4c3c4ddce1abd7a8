forgery = static_library('forgery', 'forgery.cpp', include_directories: root_inc)
executable('lab-hand-off', 'main.cpp', 'requests.cpp', 'listeners.cpp', 'workers.cpp', 'ends.cpp',
  include_directories: root_inc,
  link_with: forgery,
  override_options: one_unit,
  dependencies: [rdmacm_dep, verbs_dep, threads_dep, dependency('dl')])
