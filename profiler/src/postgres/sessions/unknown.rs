//! The reasons why a session or the holder of a lock can be unknown.

use std::fmt;

pub type Result<T> = std::result::Result<T, Unknown>;

/// Why a reading of a server's memory gave no answer. No reason ever quotes that memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    /// The process that was read has exited, or does not have the memory mapped.
    Gone,
    /// The kernel did not allow the reading.
    Denied,
    /// The server's executable could not be interpreted.
    Program,
    /// The named structure is not laid out as in the PostgreSQL release that the server claims to be.
    Layout(&'static str),
    /// Two readings disagreed, or one reading contradicted itself.
    Changing,
    /// The reading missed its deadline.
    Late,
    /// A lock has more holders than are listed.
    TooManyHolders,
}

impl fmt::Display for Unknown {
    fn fmt(&self, output: &mut fmt::Formatter) -> fmt::Result {
        output.write_str(match self {
            Self::Gone => "the server is starting or stopping",
            Self::Denied => "reading the server's memory needs root or CAP_SYS_PTRACE",
            Self::Program => "the server's executable is not a known build of PostgreSQL",
            Self::Layout(what) => {
                return write!(output, "the server's {what} has an unknown layout");
            }
            Self::Changing => "the server's memory changed while it was read",
            Self::Late => "the server's memory could not be read in time",
            Self::TooManyHolders => "the lock has more holders than are listed",
        })
    }
}

/// Fails with [`Unknown::Layout`] unless a check of the named structure holds.
pub fn check_layout(holds: bool, what: &'static str) -> Result<()> {
    holds.then_some(()).ok_or(Unknown::Layout(what))
}
