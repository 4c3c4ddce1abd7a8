fault_simulation = executable('fault-simulation',
  'actor.cpp', 'checker.cpp', 'host.cpp', 'main.cpp', 'model_cm.cpp', 'rogue.cpp', 'simulation.cpp', 'world.cpp',
  dependencies: state_dep)
test('fault simulation', fault_simulation, args: ['1', '100000'], timeout: 300)
