//! What glibc's dynamic loader can tell, and its lock.

pub mod fork;
pub mod scope;

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::elf::{Dynamic, Image, Key, Symbol, Version};

pub const RTLD_DEFAULT: usize = 0;
pub const RTLD_NEXT: usize = usize::MAX;
pub const RTLD_LAZY: usize = 1;
pub const RTLD_NOLOAD: usize = 4;
pub const RTLD_GLOBAL: usize = 0x100;
pub const RTLD_NODELETE: usize = 0x1000;

/// How many objects have ever been loaded and unloaded. Addresses are reused, so only this tells of a change.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Counts {
    pub loaded: u64,
    pub unloaded: u64,
}

/// The start of a `dl_phdr_info`.
#[repr(C)]
struct Report {
    image: Image,
    counts: Counts,
}

type Callback = unsafe extern "C" fn(&Report, usize, *mut c_void) -> c_int;

#[link(name = "c")]
unsafe extern "C" {
    fn dl_iterate_phdr(callback: Callback, data: *mut c_void) -> c_int;
    safe fn getauxval(kind: usize) -> usize;
}

/// `dl_iterate_phdr` as it was before any wrapping: this code may live in an object whose slots are rewritten.
static ITERATE: AtomicUsize = AtomicUsize::new(0);

fn iterate<T>(mut visit: impl FnMut(&Report) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&Report) -> bool;
    unsafe extern "C" fn callback(report: &Report, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `visit` is the pointer that is passed below.
        unsafe { (*visit.cast::<Visit>())(report).into() }
    }
    if ITERATE.load(Relaxed) == 0 {
        ITERATE.store(dl_iterate_phdr as *const () as usize, Relaxed);
    }
    let mut found = None;
    let mut step: Visit = &mut |report| {
        found = visit(report);
        found.is_some()
    };
    // SAFETY: the address is that of `dl_iterate_phdr`, and `step` outlives the call.
    unsafe {
        let iterate: unsafe extern "C" fn(Callback, *mut c_void) -> c_int = core::mem::transmute(ITERATE.load(Relaxed));
        iterate(callback, (&raw mut step).cast());
    }
    found
}

/// Visits the objects in load order, under the loader's lock, until one gives an answer.
pub fn find_image<T>(mut visit: impl FnMut(&Image) -> Option<T>) -> Option<T> {
    iterate(|report| if fork::is_ghost(&report.image) { None } else { visit(&report.image) })
}

/// Runs `work` under the loader's recursive lock on its list of objects. It must not call `dlopen`, `dlsym` or
/// `dladdr`, which take another lock that `dlopen` holds while it waits for this one.
pub fn locked<T>(work: impl FnOnce(Counts) -> T) -> Option<T> {
    let mut work = Some(work);
    iterate(|&Report { counts, .. }| {
        work.take().map(|work| work(Counts { unloaded: counts.unloaded.wrapping_add(fork::repairs()), ..counts }))
    })
}

pub fn has_had_threads() -> bool {
    unsafe extern "C" {
        safe static __libc_single_threaded: AtomicBool;
    }
    !__libc_single_threaded.load(Relaxed)
}

pub fn page_size() -> usize {
    const AT_PAGESZ: usize = 6;
    getauxval(AT_PAGESZ)
}

/// The vDSO is listed but is in nobody's scope, and its functions do not keep the C library's conventions.
pub fn is_vdso(image: &Image) -> bool {
    matches!(image.path().to_bytes(), b"linux-vdso.so.1")
}

/// The loader's global data, which only it defines.
const LOADER_DATA: &CStr = c"_rtld_global";

pub fn is_loader(dynamic: &Dynamic) -> bool {
    dynamic.symbols.definition(Key::new(LOADER_DATA), Version::Any).is_some()
}

pub fn holds_this_code(image: &Image) -> bool {
    image.contains(&raw const ITERATE as usize)
}

fn first_definition(name: &CStr) -> Option<Symbol> {
    find_image(|image| image.dynamic().symbols.definition(Key::new(name), Version::Any))
}

/// The address of a `struct link_map`, which is also the object's `dlopen` handle.
#[derive(Clone, Copy, PartialEq)]
pub struct LinkMap(pub usize);

/// `_dl_find_object`, which knows an object once it is relocated. The list also has those that another thread is
/// still relocating.
#[derive(Clone, Copy)]
pub struct Finder(unsafe extern "C" fn(usize, &mut [usize; 16]) -> c_int);

impl Finder {
    /// Not imported, so that a program that holds this code still starts on a glibc before 2.35.
    pub fn new() -> Option<Self> {
        let address = first_definition(c"_dl_find_object")?.address();
        // SAFETY: this is its signature in <dlfcn.h>, where the result is smaller than the array.
        Some(Self(unsafe {
            core::mem::transmute::<usize, unsafe extern "C" fn(usize, &mut [usize; 16]) -> c_int>(address)
        }))
    }

    pub fn relocated(self, image: &Image) -> Option<LinkMap> {
        const DLFO_LINK_MAP: usize = 3;
        let mut found = [0; _];
        // SAFETY: it takes any address, and no lock.
        (unsafe { self.0(image.dynamic_section()?, &mut found) } == 0).then_some(LinkMap(found[DLFO_LINK_MAP]))
    }
}
