fault_simulation = executable('fault-simulation',
  'actor.cpp', 'batcher.cpp', 'checker.cpp', 'disk.cpp', 'fake_ucma.cpp',
  'host.cpp', 'host_programs.cpp', 'main.cpp', 'model_cm.cpp', 'model_kernel.cpp', 'program.cpp',
  'program_events.cpp', 'program_owners.cpp', 'rogue.cpp', 'send_watch.cpp', 'simulation.cpp', 'world.cpp',
  override_options: one_unit,
  dependencies: [core_dep, state_dep])
steps = get_option('optimization') in ['plain', '0'] ? '200000' : '2000000'
test('fault simulation', fault_simulation, args: ['1', steps], timeout: 600, priority: 1)
test('fault simulation through the kernel', fault_simulation, args: ['--kernel-cm', '1', steps], timeout: 600, priority: 1)
