executable('lab-host-settings', 'main.cpp', '../run-differential/transcript.cpp',
  include_directories: root_inc,
  dependencies: [dependency('librdmacm'), dependency('libibverbs')])
