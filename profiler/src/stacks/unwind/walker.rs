//! Walks a copy of a user stack from its innermost frame outwards.
//!
//! Each step uses the function's unwind table if it has one, and frame pointers otherwise. The rules
//! that depend on the CPU are in `arch::unwind`.

use framehop::{FrameAddress, Unwinder as _};
use profiler_common::stack::Head;

use super::{address_spaces::AddressSpaces, stack_copy::StackCopy};
use crate::{
    arch::unwind::{self as arch, Registers, RuleCache},
    stacks::{
        panics,
        sample::{CallChain, Location},
        unwind_tables::UnwindTables,
    },
};

/// The most user frames in one stack. A deeper stack is marked as truncated.
const MAX_FRAMES: usize = 512;

/// Unwinds user stacks, and caches the unwind rules that it has used.
#[derive(Default)]
pub struct StackWalker {
    /// Several caches of unwind rules, of which the code address selects one. Each of framehop's
    /// caches holds only 509 rules, and a server's stacks pass through thousands of addresses.
    caches: [RuleCache; 32],
    /// Empty unwind tables, with which framehop falls back to following frame pointers.
    no_tables: UnwindTables,
}

/// The state of the CPU in one frame of a stack.
struct Frame {
    instruction_pointer: u64,
    /// Whether the instruction pointer is a return address, which points just past a call.
    /// Otherwise it points at the instruction that a sample or a signal interrupted.
    is_return_address: bool,
    registers: Registers,
}

impl Frame {
    fn interrupted((instruction_pointer, registers): (u64, Registers)) -> Self {
        Self { instruction_pointer, is_return_address: false, registers }
    }

    fn caller((instruction_pointer, registers): (u64, Registers)) -> Self {
        Self { instruction_pointer, is_return_address: true, registers }
    }

    /// Returns an address inside the instruction that the frame is executing. A return address
    /// will not do, because it can be the first byte of the next function.
    fn code_address(&self) -> u64 {
        self.instruction_pointer.wrapping_sub(self.is_return_address.into())
    }
}

/// The outcome of unwinding one frame.
enum Step {
    /// The frame was called by this other frame.
    Caller(Frame),
    /// The frame is a signal trampoline. The value is the interrupted frame, if it could be read.
    Signal(Option<Frame>),
    /// The frame is the thread's outermost one.
    Outermost,
    /// The frame's caller could not be found.
    Failed,
}

impl StackWalker {
    /// Unwinds a stack of the thread that `head` identifies, as far as it can.
    pub fn walk(
        &mut self,
        spaces: &mut AddressSpaces,
        head: &Head,
        stack: &StackCopy,
    ) -> CallChain {
        let (mut chain, mut space) = (CallChain::default(), spaces.get(head));
        let registers = arch::innermost_registers(&stack.registers);
        let mut next = Some(Frame::interrupted((stack.registers.ip, registers)));
        while let Some(frame) = next
            && chain.locations.len() < MAX_FRAMES
        {
            let address = frame.code_address();
            if space.find(address).is_none() && spaces.refresh(head) {
                space = spaces.get(head);
            }
            let Some(mut location) = spaces.locate(&space, head.tid, address) else { break };
            let is_return_address = |word: u64| {
                let call = spaces.locate(&space, head.tid, word.wrapping_sub(1));
                matches!(call, Some(Location::File(binary, address))
                    if binary.unwind_tables().function_at(address).is_some())
            };
            next = match self.step(frame, &location, stack, is_return_address) {
                Step::Caller(caller) => Some(caller),
                Step::Signal(interrupted) => {
                    location = Location::Signal;
                    interrupted
                }
                Step::Outermost => {
                    chain.is_complete = true;
                    None
                }
                Step::Failed => None,
            };
            chain.locations.push(location);
        }
        chain
    }

    /// Unwinds one frame, whose code is at `location`. `is_return_address` says whether a word on
    /// the stack could be a return address.
    fn step(
        &mut self,
        mut frame: Frame,
        location: &Location,
        stack: &StackCopy,
        is_return_address: impl FnMut(u64) -> bool,
    ) -> Step {
        let read = |address| stack.word(address);
        let (tables, address, is_entry_point) = match location {
            Location::File(binary, address) => {
                let past_entry = address.wrapping_sub(binary.elf.headers.entry);
                (binary.unwind_tables(), *address, past_entry < arch::MAX_ENTRY_CODE_BYTES)
            }
            Location::Unreadable(_) | Location::Anonymous(_) | Location::Signal => {
                (&self.no_tables, frame.code_address(), false)
            }
        };
        let function = tables.function_at(address);
        let tables = match function {
            Some(function) if function.is_signal_trampoline => {
                let interrupted = arch::interrupted_by_signal(&frame.registers, read);
                return Step::Signal(interrupted.map(Frame::interrupted));
            }
            Some(function) if function.needs_untracked_register => return Step::Failed,
            Some(_) => tables,
            None if is_entry_point => return Step::Outermost,
            None => {
                // The start-up and shutdown code that the compiler adds to a program has neither
                // unwind tables nor frame pointers, so its caller has to be guessed.
                if !frame.is_return_address
                    && let Some(caller) =
                        arch::guess_caller(&frame.registers, read, is_return_address)
                {
                    return Step::Caller(Frame::caller(caller));
                }
                &self.no_tables
            }
        };
        let frame_address = match FrameAddress::from_return_address(address.wrapping_add(1)) {
            Some(return_address) if frame.is_return_address => return_address,
            _ => FrameAddress::from_instruction_pointer(address),
        };
        let cache = &mut self.caches[address as usize % self.caches.len()];
        let caller = panics::catch(|| {
            let mut read = |address| read(address).ok_or(());
            tables.unwinder.unwind_frame(frame_address, &mut frame.registers, cache, &mut read)
        });
        match caller {
            Some(Ok(Some(caller))) => Step::Caller(Frame::caller((caller, frame.registers))),
            // Only an unwind table can show that a frame is the outermost. Without one, a null frame
            // pointer may just be a general-purpose register that happens to hold zero.
            Some(Ok(None)) if function.is_some() => Step::Outermost,
            Some(Ok(None) | Err(_)) | None => Step::Failed,
        }
    }
}
