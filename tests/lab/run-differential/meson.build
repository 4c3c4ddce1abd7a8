executable('lab-differential',
  'alone.cpp', 'descriptor.cpp', 'main.cpp', 'paired.cpp', 'raw.cpp', 'transcript.cpp',
  dependencies: [dependency('librdmacm'), dependency('libibverbs'), threads_dep])
