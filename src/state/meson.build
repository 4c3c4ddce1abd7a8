state_dep = declare_dependency(
  link_with: static_library('state',
    'address_ledger.cpp', 'format.cpp', 'journal.cpp', 'saved_state.cpp',
    dependencies: [base_dep, common_dep]),
  dependencies: [base_dep, common_dep])
