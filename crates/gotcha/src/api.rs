//! The functions of `gotcha/gotcha.h`, which says what each does. Here null pointers and counts are checked. The
//! callers vouch for all other pointers.

use core::ffi::{c_char, c_int, c_void};

use wrap::raw::{Filter, Handle, Row, Status, engine};

#[unsafe(no_mangle)]
unsafe extern "C" fn gotcha_wrap(bindings: *const Row, count: c_int, tool: *const c_char) -> Status {
    let tool = if tool.is_null() { c"[UNSPECIFIED]".as_ptr() } else { tool };
    match usize::try_from(count) {
        // An empty `std::vector` is a null table with no rows.
        // SAFETY: the caller's promise.
        Ok(count) if count == 0 || !bindings.is_null() => unsafe { (engine().wrap)(tool, bindings, count) },
        _ => Status::Internal,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gotcha_unwrap(tool: *const c_char) -> Status {
    // SAFETY: the caller's promise.
    if tool.is_null() { Status::InvalidTool } else { unsafe { (engine().unwrap)(tool, None) } }
}

#[unsafe(no_mangle)]
extern "C" fn gotcha_get_wrappee(handle: Option<&Handle>) -> usize {
    handle.map_or(0, Handle::wrappee)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gotcha_set_priority(tool: *const c_char, priority: c_int) -> Status {
    // SAFETY: the caller's promise.
    if tool.is_null() { Status::InvalidTool } else { unsafe { (engine().set_priority)(tool, priority) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gotcha_get_priority(tool: *const c_char, priority: Option<&mut c_int>) -> Status {
    match priority {
        _ if tool.is_null() => Status::InvalidTool,
        // SAFETY: the caller's promise.
        Some(priority) => unsafe { (engine().priority)(tool, priority) },
        None => Status::Internal,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gotcha_filter_libraries_by_name(text: *const c_char) {
    // SAFETY: the caller's promise.
    unsafe { (engine().set_filter)(if text.is_null() { Filter::All } else { Filter::PathHolds(text) }) }
}

#[unsafe(no_mangle)]
extern "C" fn gotcha_only_filter_last() {
    // SAFETY: this filter holds no pointer.
    unsafe { (engine().set_filter)(Filter::Last) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gotcha_set_library_filter_func(function: Option<unsafe extern "C" fn(*mut c_void) -> c_int>) {
    // SAFETY: the caller's promise.
    unsafe { (engine().set_filter)(function.map_or(Filter::All, Filter::Function)) }
}

#[unsafe(no_mangle)]
extern "C" fn gotcha_restore_library_filter_func() {
    // SAFETY: this filter holds no pointer.
    unsafe { (engine().set_filter)(Filter::All) }
}

/// Nothing depends on this having run: tools call the functions above from earlier constructors.
extern "C" fn on_load() {
    (engine().intercept_start)();
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;
