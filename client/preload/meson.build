preload_dir = get_option('libdir') / 'madmux'
# They set the macros for libc's headers, so they cannot share a unity build's translation unit with the rest.
interpose_lib = static_library('interpose', 'interpose_descriptors.cpp', 'interpose_paths.cpp',
  include_directories: root_inc, pic: true)
# Likewise, since librdmacm's header and the kernel's define the same names.
verbs_lib = static_library('interpose-rdmacm', 'asan_options.cpp', 'interpose_rdmacm.cpp', 'loaded.cpp', 'own_verbs.cpp',
  include_directories: root_inc, pic: true)
subdir('direct')
preload_lib = shared_library('madmux-preload',
  'abi.cpp', 'address.cpp', 'commands.cpp', 'daemon.cpp', 'device.cpp', 'device_index.cpp', 'entry.cpp',
  'event_channel.cpp', 'events.cpp', 'hand_off.cpp', 'id.cpp', 'id_addresses.cpp', 'id_connection.cpp', 'id_native.cpp',
  'id_table.cpp', 'neighbours.cpp', 'service_lookup.cpp',
  link_whole: [interpose_lib, verbs_lib, direct_lib],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'preload.map',
  link_depends: 'preload.map',
  dependencies: [madmux_static_dep, dependency('dl')],
  install: true,
  install_dir: preload_dir)

# No symbol is asked of it by name, so the linker has to be told to keep it.
import('pkgconfig').generate(name: 'madmux-rdmacm', description: 'librdmacm with hand-off',
  libraries: ['-Wl,-rpath,${libdir}/madmux', '-Wl,--push-state,--no-as-needed,${libdir}/madmux/libmadmux-preload.so,--pop-state'],
  requires: 'librdmacm')
