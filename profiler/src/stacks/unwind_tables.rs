//! Reads the unwind tables of an ELF file from its `.eh_frame` section.
//!
//! framehop applies the tables. They are also checked here, to reject those that would hang framehop,
//! and indexed by function, which tells the stack walker which frames need special treatment and
//! tells the symbolizer where a function without a symbol starts.

use std::{ops::Range, sync::Arc};

use framehop::{ExplicitModuleSectionInfo, Module, Unwinder as _};
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Operation, UnwindSection,
};

use super::elf::Elf;
use crate::arch;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The unwind tables of one file. They use the file's own addresses, so all processes that map the
/// file can share them. With the default, empty tables, framehop follows frame pointers.
#[derive(Default)]
pub struct UnwindTables {
    pub unwinder: arch::unwind::Unwinder<Arc<[u8]>>,
    /// The functions that have an unwind table, sorted by their start address.
    functions: Vec<Function>,
}

/// A function that has an entry in `.eh_frame`.
pub struct Function {
    pub addresses: Range<u64>,
    /// Whether the function is the trampoline to which a signal handler returns.
    pub is_signal_trampoline: bool,
    /// Whether finding the function's caller takes a register that framehop does not track.
    pub needs_untracked_register: bool,
}

impl UnwindTables {
    /// Parses a file's `.eh_frame`. The result is empty if the section is missing or unsafe to use.
    pub fn read(elf: &Elf) -> Self {
        let mut this = Self::default();
        let Some(extent) = &elf.headers.eh_frame else { return this };
        let Some(bytes) = elf.read(extent) else { return this };
        let section = EhFrame::new(&bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(extent.address);
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(entry) = entry else { continue };
            let Ok(entry) = entry.parse(EhFrame::cie_from_offset) else { continue };
            let Some(function) = inspect(&entry, &section, &bases) else { return Self::default() };
            this.functions.push(function);
        }
        this.functions.sort_unstable_by_key(|function| function.addresses.start);
        // framehop is not given `.eh_frame_hdr`, because that index could point at entries that were
        // never inspected. Without it, framehop builds an index of its own.
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(extent.addresses()),
            eh_frame: Some(bytes.into()),
            ..<_>::default()
        };
        this.unwinder.add_module(Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
        this
    }

    /// Returns the function whose unwind table covers an address in the file.
    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let count = self.functions.partition_point(|function| function.addresses.start <= address);
        self.functions[..count].last().filter(|function| function.addresses.contains(&address))
    }
}

/// Describes the function of one `.eh_frame` entry. Returns `None` if the entry has a DWARF expression
/// with a jump, which could keep framehop in a loop for ever.
fn inspect<'a>(
    entry: &FrameDescriptionEntry<Bytes<'a>>,
    section: &EhFrame<Bytes<'a>>,
    bases: &BaseAddresses,
) -> Option<Function> {
    use CallFrameInstruction::*;
    let mut needs_untracked_register = false;
    for mut rules in [entry.cie().instructions(section, bases), entry.instructions(section, bases)]
    {
        while let Ok(Some(rule)) = rules.next() {
            match rule {
                DefCfa { register, .. } | DefCfaRegister { register } => {
                    needs_untracked_register |= arch::unwind::is_untracked_frame_base(register);
                }
                DefCfaExpression { expression }
                | Expression { expression, .. }
                | ValExpression { expression, .. }
                    if expression
                        .get(section)
                        .is_ok_and(|code| has_jump(code, entry.cie().encoding())) =>
                {
                    return None;
                }
                _ => {}
            }
        }
    }
    Some(Function {
        addresses: entry.initial_address()..entry.end_address(),
        is_signal_trampoline: entry.is_signal_trampoline(),
        needs_untracked_register,
    })
}

/// Whether a DWARF expression contains a jump. A forward jump counts too, because it can land inside
/// an operand that decodes as a backward jump. Compilers emit no jumps in unwind tables.
fn has_jump(code: gimli::Expression<Bytes>, encoding: gimli::Encoding) -> bool {
    let mut operations = code.operations(encoding);
    std::iter::from_fn(|| operations.next().ok()?)
        .any(|operation| matches!(operation, Operation::Skip { .. } | Operation::Bra { .. }))
}
