//! The `profiler` command.

fn main() -> std::process::ExitCode {
    keep_to_built_in_name_services();
    profiler::run()
}

/// A static binary cannot safely load another C library's modules, as it would to ask LDAP or systemd for
/// a name. Call this before there are threads.
///
/// This is not in the library, which is compiled once for both kinds of link.
fn keep_to_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [
            (c"passwd", c"files"),
            (c"group", c"files"),
            (c"initgroups", c"files"),
            (c"hosts", c"files dns"),
        ] {
            // SAFETY: both strings end in a zero, and last for ever.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
