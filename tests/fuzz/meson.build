# With -Dfuzz=true these are libFuzzer programs; see ./run. Otherwise each replays its corpus as a test.
fuzz_host_dep = declare_dependency(
  link_with: static_library('fuzz-host', 'host.cpp', '../faults/fake_ucma.cpp', dependencies: [core_dep, sim_dep]),
  dependencies: [core_dep, sim_dep])
fuzz_driver_dep = get_option('fuzz') ? declare_dependency(link_args: '-fsanitize=fuzzer') : declare_dependency(
  link_whole: static_library('fuzz-replay', 'replay.cpp', dependencies: sim_dep),
  dependencies: sim_dep)

foreach name, needs : {
    'mad': [fuzz_host_dep], 'frame': [fuzz_host_dep, server_dep], 'library': [fuzz_host_dep], 'kernel': [fuzz_host_dep],
    'control': [control_dep, json_dep], 'config': [config_dep], 'state': [core_dep, state_dep],
    'proxy': [proxy_dep]}
  fuzzer = executable('fuzz-' + name, (name == 'kernel' ? 'library' : name) + '.cpp',
    cpp_args: '-DBY_KERNEL=@0@'.format(name == 'kernel'), dependencies: [fuzz_driver_dep] + needs)
  if not get_option('fuzz')
    test('fuzz-' + name, fuzzer, args: files('corpus' / name + '.hex'), timeout: 300)
  endif
endforeach
