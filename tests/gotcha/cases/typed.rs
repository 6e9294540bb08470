//! The typed interface in a Rust program, alone and among other tools.
//! build: library echo echo; library eager user -lecho -DCONSTRUCTOR
//! build: library versions versions -Wl,--version-script="$LIBRARIES/versions.map"
//! build: library tool tool -DTOOL='"c"' -DDIGIT=9 -lgotcha
//! build: rust --crate-type cdylib -o librust.so "$LIBRARIES/tool.rs"
//! build: rust -C opt-level=1 -o app "$SOURCE" -l echo
//! run: each_case
//! run: rust -C opt-level=1 -C lto -o whole "$SOURCE" -l echo; run ./whole later_constructors_are_wrapped
//! run: preload "$PWD/libtool.so" ./app rust_and_c_tools_form_one_stack

#[macro_use]
#[path = "../libraries/case.rs"]
mod case;

use std::ffi::{c_char, c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use case::{Echo, dlclose, find, load};
use wrap::{Error, Tool, Wrapper};

const A: Tool = Tool::new(c"a");
const B: Tool = Tool::new(c"b");

static ONE: Wrapper<Echo> = Wrapper::new(c"echo", one);
static TWO: Wrapper<Echo> = Wrapper::new(c"echo", two);
static LATE: Wrapper<Echo> = Wrapper::new(c"retired", late);
static MALLOC: Wrapper<unsafe extern "C" fn(usize) -> *mut c_void> = Wrapper::new(c"malloc", malloc);
static STRLEN: Wrapper<unsafe extern "C" fn(*const c_char) -> usize> = Wrapper::new(c"strlen", strlen);
static REORDERING: Wrapper<Echo> = Wrapper::new(c"echo", reordering);
static COPIES: [Wrapper<unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void>; 2] =
    [Wrapper::new(c"memcpy", copy::<0>), Wrapper::new(c"memcpy", copy::<1>)];
static BYTES: AtomicUsize = AtomicUsize::new(0);

extern "C" fn one(x: c_int) -> c_int {
    ONE.next()(x * 10 + 1)
}

extern "C" fn two(x: c_int) -> c_int {
    TWO.next()(x * 10 + 2)
}

extern "C" fn late(x: c_int) -> c_int {
    -LATE.next()(x)
}

unsafe extern "C" fn malloc(size: usize) -> *mut c_void {
    BYTES.fetch_add(size, Relaxed);
    unsafe { MALLOC.next()(size) }
}

unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    unsafe { STRLEN.next()(text) }
}

extern "C" fn reordering(x: c_int) -> c_int {
    A.set_priority(-5).unwrap();
    REORDERING.next()(x * 10 + 3)
}

unsafe extern "C" fn copy<const INDEX: usize>(to: *mut c_void, from: *const c_void, size: usize) -> *mut c_void {
    unsafe { COPIES[INDEX].next()(to, from, size) }
}

#[inline(never)]
fn stack() -> c_int {
    unsafe extern "C" {
        safe fn echo(x: c_int) -> c_int;
    }
    echo(0)
}

cases! {
    fn dropping_a_guard_removes_just_its_wrapper() {
        let (first, second) = unsafe { (A.wrap(&ONE).unwrap(), A.wrap(&TWO).unwrap()) };
        assert_eq!(stack(), 12);
        assert_eq!(unsafe { B.wrap(&ONE) }.unwrap_err(), Error::AlreadyWrapped(c"echo"));
        drop(first);
        assert_eq!((stack(), one(0)), (2, 12));
        let again = unsafe { B.wrap(&ONE) }.unwrap();
        assert_eq!(stack(), 21);
        drop((second, again));
        assert_eq!(stack(), 0);
    }

    fn priorities_order_tools() {
        assert_eq!(A.priority(), None);
        let _guards = unsafe { (A.wrap(&ONE).unwrap(), B.wrap(&TWO).unwrap()) };
        B.set_priority(4).unwrap();
        assert_eq!((stack(), A.priority(), B.priority()), (21, Some(-1), Some(4)));
    }

    fn a_wrapper_may_change_the_order() {
        let user = find::<Echo>(load(c"libeager.so"), c"use");
        let _guards = unsafe { (A.wrap(&REORDERING).unwrap(), B.wrap(&TWO).unwrap()) };
        // The call under way has the new order where this program calls `echo` through its address, as on x86-64.
        assert_eq!((user(0), user(0)), (if cfg!(target_arch = "x86_64") { 3 } else { 32 }, 23));
    }

    fn finding_a_calls_order_needs_no_wrapped_function() {
        let _guards = unsafe { (A.wrap(&COPIES[0]).unwrap(), B.wrap(&COPIES[1]).unwrap()) };
        std::thread::spawn(|| B.set_priority(1).unwrap()).join().unwrap();
        let user = find::<Echo>(load(c"libeager.so"), c"use");
        let _more = unsafe { (A.wrap(&ONE).unwrap(), B.wrap(&TWO).unwrap()) };
        assert_eq!((user(0), black_box(vec![7_u8; 999]).clone()[998]), (21, 7));
    }

    fn a_missing_name_is_an_error_unless_it_is_awaited() {
        assert_eq!(unsafe { A.wrap(&LATE) }.unwrap_err(), Error::NotFound(c"retired"));
        let _guard = unsafe { A.wrap_when_loaded(&LATE) }.unwrap();
        assert!(LATE.try_next().is_none());
        load(c"libversions.so");
        assert_eq!(find::<Echo>(std::ptr::null_mut(), c"retired")(0), -300);
    }

    fn later_constructors_are_wrapped() {
        let _guard = unsafe { A.wrap(&ONE) }.unwrap();
        assert_eq!(*find::<&c_int>(load(c"libeager.so"), c"result_in_constructor"), 1);
    }

    fn functions_that_the_crate_itself_calls_can_be_wrapped() {
        let guards = unsafe { (A.wrap(&STRLEN).unwrap(), A.wrap(&MALLOC).unwrap(), B.wrap(&ONE).unwrap()) };
        black_box(Vec::<u8>::with_capacity(12345));
        drop(guards);
        assert_eq!(BYTES.load(Relaxed), 12345);
    }

    fn rust_and_c_tools_form_one_stack() {
        A.set_priority(5).unwrap();
        let guard = unsafe { A.wrap(&ONE) }.unwrap();
        let c_tool = load(c"libtool.so");
        find::<extern "C" fn()>(load(c"librust.so"), c"start_rust_tool")();
        assert_eq!(stack(), 197);
        Tool::new(c"c").set_priority(-2).unwrap();
        assert_eq!(stack(), 179);
        find::<extern "C" fn(*const c_char, c_int) -> c_int>(c_tool, c"gotcha_set_priority")(c"a".as_ptr(), -3);
        assert_eq!((stack(), A.priority()), (791, Some(-3)));
        drop(guard);
        assert_eq!(stack(), 79);
    }

    fn the_first_copy_serves_the_others_even_once_it_is_closed() {
        let first = load(c"librust.so");
        find::<extern "C" fn()>(first, c"start_rust_tool")();
        unsafe { dlclose(first) };
        let _guard = unsafe { A.wrap(&ONE) }.unwrap();
        load(c"libtool.so");
        assert_eq!(*find::<&c_int>(load(c"libeager.so"), c"result_in_constructor"), 719);
    }
}
