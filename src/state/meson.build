state_dep = declare_dependency(
  link_with: static_library('state',
    'address_ledger.cpp', 'directory_storage.cpp', 'format.cpp', 'journal.cpp', 'journal_file.cpp',
    'record_index.cpp', 'saved_state.cpp', 'state_saver.cpp',
    dependencies: [base_dep, common_dep]),
  dependencies: [base_dep, common_dep])
