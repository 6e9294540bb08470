//! The runtime is built from this crate alone, so the kernel's numbers are written out. Cargo's build checks them.

/// Defines constants, each as `NAME = value`, and `as OTHER` if `linux_raw_sys` has another name for it.
macro_rules! from_kernel {
    ($module:ident, $type:ty: $($(#[$doc:meta])* $name:ident = $value:literal $(as $other:ident)?,)*) => {$(
        $(#[$doc])*
        pub const $name: $type = $value;
        $crate::checked::from_kernel!(@check $module $name $($other)? $name);
    )*};
    (@check $module:ident $name:ident $known:ident $($unused:ident)?) => {
        #[cfg(feature = "checked")]
        const _: () = assert!($name as i64 == linux_raw_sys::$module::$known as i64);
    };
}
pub(crate) use from_kernel;
