#pragma once

// Conversions between libmadmux's structures and those of the kernel's interface to librdmacm.

#include <madmux/madmux.h>
// Second, because Linux's headers yield to glibc's definition of the socket addresses.
#include <rdma/rdma_user_cm.h>

#include "proto/path_record.hpp"
#include "proto/private_data.hpp"
#include "proto/ucma.hpp"

namespace madmux::preload {

rdma_ucm_event_resp event_of(CmEventType type, int status = 0);
rdma_ucm_event_resp event_of(const madmux_group& group, int error);

// The errno that Linux gives where libmadmux gives `result`, or 0.
int to_errno(int result);

ConnParams from_abi(const rdma_ucm_conn_param& param, const rdma_ucm_ece& ece);
void copy_connection(const ConnParams& from, rdma_ucm_event_resp& to);
void copy_private_data(const ConnParams& from, bool datagram, rdma_ucm_event_resp& to);
ib_uverbs_ah_attr to_abi(const madmux_ah_attr& attr);
ib_uverbs_qp_attr to_abi(const struct madmux_qp_attr& attr);

ib_user_path_rec to_abi(const madmux_path& path);

}  // namespace madmux::preload
