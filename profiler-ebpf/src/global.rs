//! Declares BPF global functions, which the verifier checks once rather than on every path that calls
//! them. That keeps the load time and the verifier's instruction count down.

/// Declares a function with global linkage. The kernel takes its signature from BTF, and allows only
/// integers and pointers to plain memory, which it treats as possibly null. The verifier checks the body
/// even if every call is switched off, so the body must test the relevant options again.
macro_rules! global {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident($($pointer:ident: &mut $target:ty),* ; $($number:ident: $kind:ty),*) $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name($($pointer: &mut $target,)* $($number: $kind),*) {
            #[inline(always)]
            fn body($($pointer: &mut $target,)* $($number: $kind),*) $body

            #[unsafe(no_mangle)]
            #[inline(never)]
            extern "C" fn $name($($pointer: *mut $target,)* $($number: $kind),*) -> i32 {
                // SAFETY: the only caller is the wrapper function that this macro generates, which
                // makes each pointer from a reference.
                $(let Some($pointer) = (unsafe { $pointer.as_mut() }) else { return 0 };)*
                body($($pointer,)* $($number),*);
                0
            }

            $name($($pointer,)* $($number),*);
        }
    };
}

pub(crate) use global;
