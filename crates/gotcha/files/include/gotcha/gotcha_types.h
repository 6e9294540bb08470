/* The types of the GOTCHA interface. SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef GOTCHA_TYPES_H
#define GOTCHA_TYPES_H

#include <stdint.h>

/* What a wrapper passes to gotcha_get_wrappee. It stays valid for the life of the process. */
typedef void *gotcha_wrappee_handle_t;

typedef struct gotcha_binding_t {
    const char *name;                         /* The function to wrap. */
    void *wrapper_pointer;                    /* A function of the same type. */
    gotcha_wrappee_handle_t *function_handle; /* Set before any call reaches the wrapper. */
} gotcha_binding_t;

typedef enum gotcha_error_t {
    GOTCHA_SUCCESS = 0,
    GOTCHA_FUNCTION_NOT_FOUND, /* Nothing defines one of the names yet. */
    GOTCHA_INTERNAL,           /* A bad argument, or the system refused. GOTCHA_DEBUG=1 tells more. */
    GOTCHA_INVALID_TOOL        /* The tool's name is NULL or unknown. */
} gotcha_error_t;

#endif
