//! The types of the functions that can be wrapped.

/// A pointer to a C function of up to twelve parameters, such as `unsafe extern "C" fn(c_int) -> c_int`.
///
/// Write pointer parameters as raw pointers, not as references.
pub trait Function: Copy + Sync + sealed::Address {}

pub(crate) mod sealed {
    pub trait Address {
        fn address(self) -> usize;

        /// # Safety
        /// `address` is that of a function of this type.
        unsafe fn from_address(address: usize) -> Self;
    }
}

/// Calls a macro once with each list of parameters and their types.
macro_rules! for_each_arity {
    ($each:ident) => {
        for_each_arity!($each: a A b B c C d D e E f F g G h H i I j J k K l L);
    };
    ($each:ident:) => {
        $each!();
    };
    ($each:ident: $name:ident $type:ident $($rest:tt)*) => {
        $each!($name $type $($rest)*);
        for_each_arity!($each: $($rest)*);
    };
}
pub(crate) use for_each_arity;

macro_rules! functions {
    ($($name:ident $type:ident)*) => {
        functions!(@one [$($type)*] extern "C" fn($($type),*) -> R);
        functions!(@one [$($type)*] unsafe extern "C" fn($($type),*) -> R);
        functions!(@one [$($type)*] extern "C-unwind" fn($($type),*) -> R);
        functions!(@one [$($type)*] unsafe extern "C-unwind" fn($($type),*) -> R);
    };
    (@one [$($type:ident)*] $pointer:ty) => {
        impl<R, $($type),*> Function for $pointer {}

        impl<R, $($type),*> sealed::Address for $pointer {
            fn address(self) -> usize {
                self as usize
            }

            unsafe fn from_address(address: usize) -> Self {
                // SAFETY: the caller vouches for the type.
                unsafe { core::mem::transmute::<usize, Self>(address) }
            }
        }
    };
}
for_each_arity!(functions);
