fault_simulation = executable('fault-simulation',
  'actor.cpp', 'batcher.cpp', 'checker.cpp', 'disk.cpp',
  'host.cpp', 'host_programs.cpp', 'main.cpp', 'model_cm.cpp', 'program.cpp',
  'program_events.cpp', 'program_owners.cpp', 'rogue.cpp', 'simulation.cpp', 'world.cpp',
  override_options: one_unit,
  dependencies: [core_dep, state_dep])
test('fault simulation', fault_simulation, args: ['1', get_option('optimization') in ['plain', '0'] ? '200000' : '2000000'],
  timeout: 600, priority: 1)
