state_dep = declare_dependency(
  link_with: static_library('state',
    'address_ledger.cpp', 'format.cpp', 'journal.cpp', 'router_records.cpp', 'saved_state.cpp',
    dependencies: [base_dep, router_dep]),
  dependencies: [base_dep, router_dep])
