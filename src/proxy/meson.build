proxy_deps = [dependency('librdmacm'), dependency('libibverbs'), threads_dep]
proxy_lib = static_library('proxy',
  'active.cpp', 'cm_id.cpp', 'control.cpp', 'owner_socket.cpp', 'passive.cpp', 'queue_pair.cpp', 'receiver.cpp',
  'regions.cpp', 'relay.cpp', 'sender.cpp', 'system.cpp', 'threads.cpp',
  include_directories: root_inc, dependencies: proxy_deps)
proxy_dep = declare_dependency(link_with: proxy_lib, include_directories: root_inc, dependencies: proxy_deps)

# The preload gives it the devices that madmuxd holds. libmadmux looks for it in the same folder.
proxy_exe = executable('madmux-proxy', 'main.cpp',
  link_with: preload_lib, dependencies: proxy_dep,
  install: true, install_dir: preload_dir, install_rpath: '$ORIGIN')
