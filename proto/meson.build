proto_dep = declare_dependency(
  link_with: static_library('proto', 'cm.cpp', 'describe.cpp', 'gid.cpp', 'qemu_frame.cpp',
    include_directories: root_inc, dependencies: fmt_dep),
  include_directories: root_inc,
  dependencies: fmt_dep)
