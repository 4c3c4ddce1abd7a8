executable('lab-differential',
  'alone.cpp', 'descriptor.cpp', 'habits.cpp', 'main.cpp', 'multicast.cpp', 'paired.cpp', 'raw.cpp',
  'transcript.cpp',
  dependencies: [dependency('librdmacm'), dependency('libibverbs'), threads_dep],
  override_options: ['unity=off'])  # the kernel's header and librdmacm's define the same names
