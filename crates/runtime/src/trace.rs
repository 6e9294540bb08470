//! The records that `trace` puts in a ring. Unless said otherwise, the value is the stack pointer.

use crate::ring::kind::FIRST_TOOL_KIND;

pub const RETURN: u32 = FIRST_TOOL_KIND;
/// The stack pointer is about to be loaded.
pub const LEAVING: u32 = RETURN + 1;
/// It was loaded, and the old one was not kept.
pub const JUMPED: u32 = RETURN + 2;
/// It was loaded, and the old one was kept.
pub const SWITCHED: u32 = RETURN + 3;
/// The value is a length, with a descriptor above its low 32 bits. That much text follows, padded to a unit.
pub const OUTPUT: u32 = RETURN + 4;
/// The value is the function that a `-finstrument-functions` hook is told of, and the clock is the site's argument.
pub const HOOK_ARGUMENT: u32 = RETURN + 5;
/// The call of that hook.
pub const HOOK: u32 = RETURN + 6;
/// The entry of function 0, and so on. The detail is the low byte of the return address.
pub const FIRST_ENTRY: u32 = RETURN + 14;
