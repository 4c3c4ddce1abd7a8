config_file = get_option('prefix') / get_option('sysconfdir') / 'madmux' / 'madmuxd.json'

config_dep = declare_dependency(
  link_with: static_library('config',
    'as_file.cpp', 'command_line.cpp', 'config_file.cpp', 'document.cpp', 'last_good.cpp', 'port_choice.cpp',
    'summary.cpp', 'syntax_hints.cpp', 'values.cpp',
    cpp_args: '-DMADMUX_CONFIG_FILE="@0@"'.format(config_file),
    dependencies: [base_dep, proto_dep, cli11_dep, json_dep]),
  dependencies: [base_dep, proto_dep])
