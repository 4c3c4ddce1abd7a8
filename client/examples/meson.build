verbs_dep = dependency('libibverbs')
examples_dep = declare_dependency(
  link_with: static_library('examples-common', 'common.c', dependencies: [madmux_dep, verbs_dep]),
  dependencies: [madmux_dep, verbs_dep])

example_sources = ['common.c', 'common.h']
foreach example : ['echo-client', 'echo-server', 'session-client', 'srp-read', 'uv-server']
  executable(example, example + '.c', dependencies: [examples_dep, example == 'uv-server' ? uv_dep : []])
  example_sources += example + '.c'
endforeach
rdmacm_dep = dependency('librdmacm', required: get_option('tests'))
if rdmacm_dep.found()
  executable('rdmacm-server', 'rdmacm-server.c', include_directories: root_inc, dependencies: [rdmacm_dep, verbs_dep])
endif
executable('socket-rping', 'socket-rping.c', dependencies: madmux_dep)
example_sources += ['rdmacm-server.c', 'socket-rping.c']
install_data(example_sources, install_dir: get_option('datadir') / 'doc/libmadmux-dev/examples')
