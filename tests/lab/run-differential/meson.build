# Apart, since the kernel's header and librdmacm's define the same names.
raw_commands = static_library('raw-commands', 'raw.cpp')
executable('lab-differential',
  'alone.cpp', 'descriptor.cpp', 'habits.cpp', 'main.cpp', 'multicast.cpp', 'paired.cpp', 'subnet.cpp',
  'transcript.cpp',
  link_with: raw_commands,
  override_options: one_unit,
  dependencies: [rdmacm_dep, verbs_dep, threads_dep])
