/* SPDX-License-Identifier: BSD-3-Clause */
/* Devices on the buses of the host. */
#ifndef UCS_SYS_TOPO_BASE_TOPO_H
#define UCS_SYS_TOPO_BASE_TOPO_H

#include <ucs/sys/compiler_def.h>

/* Generated from capi/abi/src/ucs/topology.rs */

/** Names a device on a bus. */
typedef uint8_t ucs_sys_device_t;

/** The only one that this library reports. */
#define UCS_SYS_DEVICE_ID_UNKNOWN 255

/* End of the generated part. */

#endif
