//! `LD_PRELOAD`: the replacement is exported under the function's name, and the next definition is looked up.

use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::elf::{Key, Version};
use crate::log::log;
use crate::{Function, arch, loader};

#[doc(hidden)]
#[macro_export]
macro_rules! __interpose_define {
    ($definition:ident, $name:ident, $replacement:ident) => {
        static $definition: $crate::interpose::Definition =
            $crate::interpose::Definition::new(concat!(stringify!($name), "\0"));
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __interpose_register {
    ($set_up:ident, $tear_down:ident) => {
        #[used]
        #[unsafe(link_section = ".init_array")]
        static __CONSTRUCTOR: extern "C" fn() = $set_up;
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static __DESTRUCTOR: extern "C" fn() = $tear_down;
    };
}

const IN_BODY: u8 = 1;
const SEARCHING: u8 = 2;

/// Sets or clears one of this thread's flags, and gives what it was.
#[inline]
fn replace_flag(flag: u8, set: bool) -> bool {
    let byte = arch::thread_byte();
    // SAFETY: the byte is this thread's own, and a signal handler leaves it as it finds it.
    unsafe {
        let flags = *byte;
        *byte = if set { flags | flag } else { flags & !flag };
        flags & flag != 0
    }
}

#[inline]
pub(super) fn replace_in_body(in_body: bool) -> bool {
    replace_flag(IN_BODY, in_body)
}

pub(super) fn prepare_library(_: extern "C" fn()) {}

/// The first definition of a name after this library, in load order.
pub struct Definition {
    name: &'static CStr,
    address: AtomicUsize,
}

const UNKNOWN: usize = 0;
/// Not defined at set-up. A library that comes later may also go, so its address is not kept.
const LATE: usize = 1;

impl Definition {
    #[allow(missing_docs)]
    pub const fn new(name_with_nul: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_with_nul.as_bytes()) else { panic!("not a C name") };
        Self { name, address: AtomicUsize::new(UNKNOWN) }
    }

    #[allow(missing_docs)]
    pub fn prepare(&self) {
        self.address.store(self.search().unwrap_or(LATE), Relaxed);
    }

    /// # Safety
    /// `F` is the function's type.
    #[inline]
    pub unsafe fn get<F: Function>(&self) -> F {
        let address = match self.address.load(Relaxed) {
            UNKNOWN | LATE => self.require(),
            address => address,
        };
        // SAFETY: the caller's promise.
        unsafe { F::from_address(address) }
    }

    #[cold]
    fn require(&self) -> usize {
        unsafe extern "C" {
            safe fn abort() -> !;
        }
        let Some(address) = self.search() else {
            log!(0, "{:?} was called, but nothing after the preloaded library defines it", self.name);
            abort()
        };
        let _late = self.address.compare_exchange(UNKNOWN, address, Relaxed, Relaxed);
        address
    }

    /// Unlike `dlsym`, this does not allocate, leaves `dlerror` alone, and sees old versions and `RTLD_LOCAL`
    /// libraries. But it calls `strlen` and the like, and if those are replaced too, `dlsym` has to find them.
    fn search(&self) -> Option<usize> {
        unsafe extern "C" {
            fn dlsym(handle: usize, name: *const c_char) -> usize;
        }
        if replace_flag(SEARCHING, true) && self.address.load(Relaxed) != LATE {
            // SAFETY: the name is a string.
            let address = unsafe { dlsym(loader::RTLD_NEXT, self.name.as_ptr()) };
            return if address == 0 { None } else { Some(address) };
        }
        let (key, mut passed) = (Key::new(self.name), false);
        let found = loader::find_image(|image| {
            let candidate = passed && !loader::is_vdso(image);
            passed |= loader::holds_this_code(image);
            candidate.then(|| image.dynamic().symbols.definition(key, Version::Any))?
        });
        replace_flag(SEARCHING, false);
        found.map(|symbol| symbol.address())
    }
}
