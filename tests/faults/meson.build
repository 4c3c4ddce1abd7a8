fault_simulation = executable('fault-simulation',
  'actor.cpp', 'batcher.cpp', 'checker.cpp', 'disk.cpp',
  'host.cpp', 'host_programs.cpp', 'main.cpp', 'model_cm.cpp', 'program.cpp',
  'program_events.cpp', 'rogue.cpp', 'simulation.cpp', 'world.cpp',
  override_options: one_unit,
  dependencies: [core_dep, state_dep])
test('fault simulation', fault_simulation, args: ['1', get_option('b_sanitize') == 'none' ? '2000000' : '200000'],
  timeout: 600)
