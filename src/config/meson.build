config_dep = declare_dependency(
  link_with: static_library('config', 'command_line.cpp', dependencies: [base_dep, proto_dep, cli11_dep]),
  dependencies: [base_dep, proto_dep])
