preload_dir = get_option('libdir') / 'madmux'
# It sets the macros for libc's headers, so it cannot share a unity build's translation unit.
interpose_lib = static_library('interpose', 'interpose.cpp', include_directories: root_inc, pic: true)
preload_lib = shared_library('madmux-preload',
  'abi.cpp', 'address.cpp', 'commands.cpp', 'daemon.cpp', 'descriptors.cpp', 'device.cpp', 'entry.cpp', 'event_channel.cpp',
  'id_addresses.cpp', 'id_connection.cpp', 'neighbours.cpp',
  link_whole: interpose_lib,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'preload.map',
  link_depends: 'preload.map',
  dependencies: [madmux_static_dep, dependency('dl')],
  install: true,
  install_dir: preload_dir)
