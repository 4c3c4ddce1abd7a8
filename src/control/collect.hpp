#pragma once

#include "src/control/request.hpp"
#include "src/control/rows.hpp"

namespace madmux {

struct WorkerTables;

// Carries out one step of a request, on the worker thread. The first cursor is 0. Routing waits for no
// more than one step, however large the tables are.
Page collect_page(const WorkerTables& worker, const ControlRequest& request, uint64_t cursor);

}  // namespace madmux
