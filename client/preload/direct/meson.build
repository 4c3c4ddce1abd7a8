direct_lib = static_library('direct',
  'bells.cpp', 'choice.cpp', 'command.cpp', 'commands.cpp', 'ids.cpp', 'kernel.cpp', 'listeners.cpp', 'parcel.cpp',
  'stand_ins.cpp', 'transfer.cpp',
  include_directories: root_inc, pic: true)
choice_source = files('choice.cpp')
