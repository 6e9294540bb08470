//! The engine's entry points.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::filter::Chosen;
use super::hooks::{Hook, LOADER_HOOK_DISPLACED};
use super::stack::Binding;
use super::tools::ToolId;
use super::{Failure, Occasion, State, refresh, with_state, with_state_or_warn};
use crate::anchor::anchor_of;
use crate::elf::Key;
use crate::interface::{Engine, Filter, Row, Status};
use crate::log::{self, log};

pub static ENGINE: Engine = Engine { wrap, unwrap, set_priority, priority, set_filter, refresh, intercept_start };

/// # Safety
/// `tool` is a string.
unsafe fn request(tool: *const c_char, work: impl FnOnce(&mut State, &CStr) -> Result<Status, Failure>) -> Status {
    log::read_level();
    // SAFETY: the caller's promise.
    with_state(|state| work(state, unsafe { CStr::from_ptr(tool) })).unwrap_or_else(internal)
}

fn internal(failure: Failure) -> Status {
    log!(1, "the request failed: {failure}");
    Status::Internal
}

unsafe extern "C" fn wrap(tool: *const c_char, rows: *const Row, count: usize) -> Status {
    let work = |state: &mut State, tool: &CStr| {
        log!(1, "{tool:?} wraps {count} functions");
        let tool = state.tools.find_or_create(tool)?;
        state.follow_loader()?;
        // SAFETY: `Engine` requires a valid table.
        let statuses = (0..count).map(|index| unsafe { state.bind(tool, rows.add(index)) });
        let worst = statuses.map(|status| status.unwrap_or_else(internal)).max_by_key(|&status| status as u8);
        state.settle(Occasion { wrapping: true, ..Occasion::REQUEST })?;
        Ok(worst.unwrap_or(Status::Success))
    };
    // SAFETY: `Engine` requires a string.
    unsafe { request(tool, work) }
}

unsafe extern "C" fn unwrap(tool: *const c_char, row: Option<&Row>) -> Status {
    // SAFETY: `Engine` requires a valid row.
    let only = row.map(|row| (Key::new(unsafe { CStr::from_ptr(row.name) }), row.wrapper));
    let work = |state: &mut State, tool: &CStr| {
        log!(1, "{tool:?} unwraps");
        let Some(tool) = state.tools.find(tool) else { return Ok(Status::InvalidTool) };
        for name in state.names.iter_mut().filter(|name| only.is_none_or(|(key, _)| key.text == name.key.text)) {
            let chosen = |binding: &Binding| only.is_none_or(|(_, wrapper)| wrapper == binding.wrapper);
            name.changed |= name.stack.remove(|binding| binding.tool == tool && chosen(binding));
        }
        state.settle(Occasion::REQUEST).map(|()| Status::Success)
    };
    // SAFETY: `Engine` requires a string.
    unsafe { request(tool, work) }
}

unsafe extern "C" fn set_priority(tool: *const c_char, priority: c_int) -> Status {
    let work = |state: &mut State, tool: &CStr| {
        log!(1, "{tool:?} takes the priority {priority}");
        let tool = state.tools.find_or_create(tool)?;
        state.tools.set_priority(tool, priority);
        for name in state.names.iter_mut() {
            name.changed |= name.stack.bindings().any(|binding| state.tools.takes_priority_from(binding.tool, tool));
        }
        state.settle(Occasion::REQUEST).map(|()| Status::Success)
    };
    // SAFETY: `Engine` requires a string.
    unsafe { request(tool, work) }
}

unsafe extern "C" fn priority(tool: *const c_char, priority: &mut c_int) -> Status {
    let work = |state: &mut State, tool: &CStr| {
        let Some(tool) = state.tools.find(tool) else { return Ok(Status::InvalidTool) };
        *priority = state.tools.priority(tool);
        Ok(Status::Success)
    };
    // SAFETY: `Engine` requires a string.
    unsafe { request(tool, work) }
}

unsafe extern "C" fn set_filter(filter: Filter) {
    log::read_level();
    with_state_or_warn("change the filter", |state| {
        // SAFETY: `Engine` requires a valid filter.
        state.filter = unsafe { Chosen::new(filter, &state.objects) }?;
        log!(1, "the filter is {}", if state.filter.is_off() { "off" } else { "set" });
        state.settle(Occasion::default())
    });
}

extern "C" fn intercept_start() {
    with_state_or_warn("take hold of the call of main", |state| {
        state.names.find_or_create(Hook::Start.name())?;
        state.settle(Occasion::default())
    });
}

impl State {
    fn follow_loader(&mut self) -> Result<(), Failure> {
        if !self.following_loader {
            for hook in [Hook::Dlopen, Hook::Dlsym, Hook::Dlvsym, Hook::Dlclose, Hook::Start] {
                self.names.find_or_create(hook.name())?;
            }
            let is_ours = self.objects.loader_hook().is_some_and(|object| anchor_of(&object.image).is_some());
            LOADER_HOOK_DISPLACED.store(!is_ours, Relaxed);
            self.following_loader = true;
        }
        Ok(())
    }

    /// Records one row and gives it its handle. No call reaches the wrapper until the state is settled.
    ///
    /// # Safety
    /// The row's pointers are null or valid.
    unsafe fn bind(&mut self, tool: ToolId, row: *const Row) -> Result<Status, Failure> {
        // SAFETY: the caller's promise.
        let (Row { name, mut wrapper, handle: variable }, field) = unsafe { (row.read(), &raw const (*row).wrapper) };
        if name.is_null() || wrapper == 0 || variable.is_null() {
            log!(1, "a binding's name, wrapper or handle is NULL");
            return Ok(Status::Internal);
        }
        // SAFETY: the caller's promise. Other threads may read the variable.
        let (text, variable) = unsafe { (CStr::from_ptr(name), AtomicPtr::from_ptr(variable.cast())) };
        let (index, objects) = (self.names.find_or_create(text)?, &self.objects);
        let name = &mut self.names[index];
        name.resolve(objects);

        // A static table that gives the function as its own wrapper is a reference to it, and has been redirected.
        if objects.containing(field as usize).is_some_and(|table| table.slots.has_redirected(field as usize, index)) {
            wrapper = name.definition;
        }
        let variable_address = ptr::from_ref(variable) as usize;
        let is_static = objects.containing(variable_address).is_some();
        let binding = Binding {
            tool,
            wrapper,
            is_the_function: name.is_the_function(wrapper, objects),
            home: objects.home_of(wrapper),
            variable: is_static.then_some(variable_address),
            sequence: self.bindings_made,
        };
        self.bindings_made += 1;
        let held = if is_static { variable.load(Relaxed) } else { ptr::null_mut() };
        let handle = name.stack.add(binding, held, name.bottom())?;
        variable.store(ptr::from_ref(handle).cast_mut(), Release);
        (name.changed, name.requested) = (true, true);
        if !name.is_found() {
            log!(1, "no loaded object defines {text:?}");
            return Ok(Status::FunctionNotFound);
        }
        Ok(Status::Success)
    }
}
