/* The version of GOTCHA whose interface this library has. SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef GOTCHA_CONFIG_H
#define GOTCHA_CONFIG_H

#define GOTCHA_GET_VERSION(major, minor, patch) ((major) * 100000 + (minor) * 100 + (patch))

#define GOTCHA_VERSION_MAJOR 1
#define GOTCHA_VERSION_MINOR 0
#define GOTCHA_VERSION_PATCH 8
#define GOTCHA_VERSION GOTCHA_GET_VERSION(GOTCHA_VERSION_MAJOR, GOTCHA_VERSION_MINOR, GOTCHA_VERSION_PATCH)

/* gotcha_unwrap is informer's addition. */
#define GOTCHA_HAS_UNWRAP 1

#endif
