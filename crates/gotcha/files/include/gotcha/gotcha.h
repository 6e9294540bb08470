/* Wraps functions at run time: informer's implementation of the GOTCHA interface.
 * Every function here may be called from any thread, from a constructor, and after fork.
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef GOTCHA_H
#define GOTCHA_H

#include <link.h>

#include <gotcha/gotcha_config.h>
#include <gotcha/gotcha_types.h>

#ifndef GOTCHA_EXPORT
#define GOTCHA_EXPORT __attribute__((__visibility__("default")))
#endif

/* Every wrapped call asks for its wrappee, so that one function is called without a jump through the PLT. */
#ifdef __has_attribute
#if __has_attribute(__noplt__)
#define GOTCHA_DIRECT_CALL_ __attribute__((__noplt__))
#endif
#endif
#ifndef GOTCHA_DIRECT_CALL_
#define GOTCHA_DIRECT_CALL_
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Sends the calls of each named function, from every object loaded now or later, to its wrapper. The table and its
 * strings are copied. A NULL tool is "[UNSPECIFIED]". A row that fails does not stop the others, and a name that is
 * not found is wrapped once a library defines it. */
GOTCHA_EXPORT enum gotcha_error_t gotcha_wrap(struct gotcha_binding_t *bindings, int count, const char *tool);

/* Removes all of a tool's wrappers. Calls that are already in one of them go on, and its handle still works. */
GOTCHA_EXPORT enum gotcha_error_t gotcha_unwrap(const char *tool);

/* The next wrapper inwards or the real function, or NULL while nothing defines the name. Ask on every call. */
GOTCHA_EXPORT GOTCHA_DIRECT_CALL_ void *gotcha_get_wrappee(gotcha_wrappee_handle_t handle);

/* Higher is further out, and on a tie the first to wrap is. The default is -1, and "a/b" has the priority of "a"
 * until it is given its own. Setting it creates the tool, and moves the wrappers that it already has. */
GOTCHA_EXPORT enum gotcha_error_t gotcha_set_priority(const char *tool, int priority);
GOTCHA_EXPORT enum gotcha_error_t gotcha_get_priority(const char *tool, int *priority);

/* From now on, patch only objects whose path holds this text. The executable's path is empty. */
GOTCHA_EXPORT void gotcha_filter_libraries_by_name(const char *text);

/* From now on, patch only the object that was loaded last. */
GOTCHA_EXPORT void gotcha_only_filter_last(void);

/* From now on, patch only objects for which the function gives other than 0. It runs under the loader's lock, so it
 * must not call dlopen, dlclose, dlsym or dladdr. */
GOTCHA_EXPORT void gotcha_set_library_filter_func(int (*filter)(struct link_map *));

/* Ends filtering. The next dlopen also patches the objects that were skipped. */
GOTCHA_EXPORT void gotcha_restore_library_filter_func(void);

#ifdef __cplusplus
}
#endif

#undef GOTCHA_DIRECT_CALL_

/* GOTCHA_MAKE_FUNCTION_PTR(name, result, parameters...) declares a function pointer. C89 and C++98 have variadic
 * macros only as an extension. g++ before 13 heeds no pragma about that, but is quiet in a system header. */
#if defined(__cplusplus) && __cplusplus < 201103L && __INCLUDE_LEVEL__ > 0
#pragma GCC system_header
#endif
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wvariadic-macros"
#define GOTCHA_MAKE_FUNCTION_PTR(name, result, ...) result (*name)(__VA_ARGS__)
#pragma GCC diagnostic pop

#endif
