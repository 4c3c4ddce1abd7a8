#pragma once

// For the preload, which links the library privately: calls that spare it round trips, or mimic Linux.

#include "proto/library.hpp"

namespace madmux::client {

// `switches` has the bit 1 << option for each option that starts as 1.
int create_with(madmux_context* context, madmux_port_space space, madmux_qp_type qp_type, uint32_t switches,
                madmux_id* id);
int resolve_and_query(madmux_context* context, madmux_id id, const madmux_resolve_params* params,
                      madmux_info* info);
int get_all_qp_attrs(madmux_context* context, madmux_id id, library::QpAttrs* attrs);
// Destroys a request without a word, so that its sender asks again.
int ignore_request(madmux_context* context, madmux_id id);
// With no MADMUX_EVENT_ESTABLISHED.
int establish_quietly(madmux_context* context, madmux_id id);

}  // namespace madmux::client
