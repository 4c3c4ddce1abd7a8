project('madmux', 'c', 'cpp',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

add_project_arguments('-Wshadow', '-DMADMUX_VERSION="@0@"'.format(meson.project_version()),
  language: ['c', 'cpp'])

fs = import('fs')
root_inc = include_directories('.', 'include')
threads_dep = dependency('threads')
fmt_dep = dependency('fmt')
uv_dep = dependency('libuv')
umad_dep = dependency('libibumad')
json_dep = dependency('nlohmann_json')
cli11_dep = dependency('CLI11')
systemd_dep = dependency('libsystemd')
cap_dep = dependency('libcap')
sodium_dep = dependency('libsodium')
netlink_dep = dependency('libnl-route-3.0', include_type: 'system')

# In the order in which they depend on each other.
foreach room : ['proto', 'src/core', 'src/base', 'src/state', 'src/config', 'src/fabric', 'src/kernel_cm',
                'src/server', 'src/control', 'src/daemon', 'client', 'client/preload', 'src/proxy', 'client/examples',
                'tools/sim', 'tools/ctl', 'tools/run', 'tools/bench', 'contrib', 'docs/man']
  subdir(room)
endforeach

gtest_dep = dependency('gtest', main: true, required: get_option('tests'))
if gtest_dep.found()
  # Optimising test cases takes longer than running them.
  if get_option('optimization') not in ['0', 'plain']
    gtest_dep = declare_dependency(dependencies: gtest_dep, compile_args: '-O0')
  endif
  # Most of a test file's time goes into the headers that it shares with its neighbours.
  one_unit = ['unity=on', 'unity_size=100']
  foreach suite : ['support', 'unit', 'daemon', 'sim', 'library', 'preload', 'control', 'config', 'faults', 'fuzz',
                   'soak', 'released', 'scripts', 'launcher', 'lab']
    subdir('tests' / suite)
  endforeach
endif
