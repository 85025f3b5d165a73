//! The entry point of the `profiler` command. It prepares the C library, and then runs the command
//! line that the `profiler` library implements.

fn main() -> std::process::ExitCode {
    use_only_built_in_name_services();
    profiler::run()
}

/// Limits glibc to its built-in ways of looking up users, groups and hosts. To ask LDAP or systemd,
/// glibc loads the machine's name service (NSS) modules, which were built for another C library and
/// are unsafe in a static binary. This function must be called before any thread is started.
///
/// The function is in the binary because the library is compiled only once, for both static and
/// dynamic linking, and so cannot tell which is in use.
fn use_only_built_in_name_services() {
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
            // SAFETY: both arguments are zero-terminated strings that live as long as the process.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
