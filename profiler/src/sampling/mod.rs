//! The thread sampler, which looks at every target thread ten times a second, with no probe in its way.
//!
//! - The sampler's thread: `thread` runs it and hands its results over, `pace` decides when it looks, and
//!   `priority` keeps it on time.
//! - One pass: `pass` runs the stages over the table of `tasks`. `decode` turns the kernel's state into a
//!   look, `stacks` names its frames, `cgroups` finds a throttled thread's quota, and `idle` judges its wait.
//! - Holders: `objects` finds what a thread waits on and who holds it, and `graph` follows holders to their roots.
//! - Time: `account` divides each thread's time among its samples, `cpus` finds who took a CPU from it, and
//!   `tally` sums the samples of a period.

mod account;
mod cgroups;
mod cpus;
mod decode;
mod graph;
mod idle;
mod objects;
mod pace;
mod pass;
mod priority;
mod stacks;
mod tally;
mod tasks;
mod thread;

pub use self::thread::ThreadSampler;
