//! Walks a copy of a user stack, by `.eh_frame` or else by frame pointers.

use std::{ops::Range, sync::Arc};

use framehop::{
    ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _,
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
};
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, LittleEndian, Operation, UnwindSection,
    X86_64,
};
use profiler_common::stack::{Head, PAGE, Registers};

use super::{
    binaries::Binary,
    binary::Elf,
    spaces::{Content, Space, Spaces},
};

pub const MAX_FRAMES: usize = 512;
/// Where a `ucontext_t` keeps the interrupted `rbp`, `rsp` and `rip`.
const SAVED_REGISTERS: [u64; 3] = [120, 160, 168];
/// The code at a program's entry point is no longer than this.
const ENTRY_BYTES: u64 = 128;

/// A file's unwind tables, at the file's own addresses, so that all its processes share them.
#[derive(Default)]
pub struct Tables {
    unwinder: UnwinderX86_64<Arc<[u8]>>,
    /// In order.
    functions: Vec<Function>,
}

pub struct Function {
    pub addresses: Range<u64>,
    is_signal_return: bool,
    /// The dynamic linker finds its caller so, and framehop follows only `rsp` and `rbp`.
    needs_rbx: bool,
}

impl Tables {
    pub fn read(elf: &Elf) -> Self {
        let mut this = Self::default();
        let Some(extent) = &elf.headers.eh_frame else { return this };
        let Some(bytes) = elf.read(extent) else { return this };
        let (section, bases) = (
            EhFrame::new(&bytes, LittleEndian),
            BaseAddresses::default().set_eh_frame(extent.address),
        );
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(entry) = entry else { continue };
            let Ok(entry) = entry.parse(EhFrame::cie_from_offset) else { continue };
            let addresses = entry.initial_address()..entry.end_address();
            let mut function = Function {
                addresses,
                is_signal_return: entry.is_signal_trampoline(),
                needs_rbx: false,
            };
            for mut rules in
                [entry.cie().instructions(&section, &bases), entry.instructions(&section, &bases)]
            {
                while let Ok(Some(rule)) = rules.next() {
                    use CallFrameInstruction::*;
                    match rule {
                        DefCfa { register, .. } | DefCfaRegister { register } => {
                            function.needs_rbx |= register == X86_64::RBX
                        }
                        // framehop would follow it for ever.
                        DefCfaExpression { expression }
                        | Expression { expression, .. }
                        | ValExpression { expression, .. }
                            if expression
                                .get(&section)
                                .is_ok_and(|code| has_jump(code, entry.cie().encoding())) =>
                        {
                            return Self::default();
                        }
                        _ => {}
                    }
                }
            }
            this.functions.push(function);
        }
        this.functions.sort_unstable_by_key(|function| function.addresses.start);
        // Without `.eh_frame_hdr`, which could point past the checks above, framehop makes its own index.
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(extent.addresses()),
            eh_frame: Some(bytes.into()),
            ..<_>::default()
        };
        this.unwinder.add_module(Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
        this
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let count = self.functions.partition_point(|function| function.addresses.start <= address);
        self.functions[..count].last().filter(|function| function.addresses.contains(&address))
    }
}

/// Even a jump forward can land inside an operand, so any counts. Compilers emit none here.
fn has_jump(code: gimli::Expression<impl gimli::Reader>, encoding: gimli::Encoding) -> bool {
    let mut operations = code.operations(encoding);
    std::iter::from_fn(|| operations.next().ok()?)
        .any(|operation| matches!(operation, Operation::Skip { .. } | Operation::Bra { .. }))
}

/// A place in the code.
#[derive(Clone)]
pub enum Site {
    /// At one of the file's own addresses.
    File(Arc<Binary>, u64),
    /// In a file with this name, which could not be read.
    Unreadable(String),
    Anonymous(u64),
    /// Where the kernel called a signal's handler.
    Signal,
}

#[derive(Clone, Default)]
pub struct Walk {
    /// The innermost first.
    pub sites: Vec<Site>,
    pub is_complete: bool,
}

/// Whole pages, from the one that the stack pointer is in.
pub struct Memory<'a> {
    pub bytes: &'a [u8],
    /// A bit for each page that could be read.
    pub present: u64,
}

impl Memory<'_> {
    pub const NONE: Self = Self { bytes: &[], present: 0 };

    fn word(&self, offset: u64) -> Option<u64> {
        let bytes = self.bytes.get(offset as usize..)?.first_chunk()?;
        let is_present =
            |offset| self.present.unbounded_shr((offset / PAGE as u64) as u32) & 1 != 0;
        (is_present(offset) && is_present(offset + 7)).then(|| u64::from_le_bytes(*bytes))
    }
}

#[derive(Default)]
pub struct StackWalker {
    /// By address. Each holds only 509 rules, and a server's stacks pass through thousands of places.
    caches: [CacheX86_64; 32],
    /// Having no tables, it follows frame pointers.
    fallback: Tables,
}

impl StackWalker {
    pub fn walk(
        &mut self,
        spaces: &mut Spaces,
        head: &Head,
        start: Registers,
        memory: &Memory,
    ) -> Walk {
        let (mut walk, mut space) = (Walk::default(), spaces.get(head));
        let base = start.sp & !(PAGE as u64 - 1);
        let mut read = |address: u64| memory.word(address.wrapping_sub(base)).ok_or(());
        let (mut ip, mut is_return) = (start.ip, false);
        let mut registers = UnwindRegsX86_64::new(ip, start.sp, start.bp);
        while walk.sites.len() < MAX_FRAMES {
            // A return address can be the first byte of the next function.
            let call = ip.wrapping_sub(is_return.into());
            if space.find(call).is_none() && spaces.reread(head) {
                space = spaces.get(head);
            }
            let Some(site) = locate(spaces, &space, head, call) else { break };
            let (tables, address, is_entry) = match &site {
                Site::File(binary, address) => {
                    let from_entry = address.wrapping_sub(binary.elf.headers.entry);
                    (binary.tables(), *address, from_entry < ENTRY_BYTES)
                }
                _ => (&self.fallback, call, false),
            };
            let function = tables.function_at(address);
            if function.is_some_and(|function| function.is_signal_return) {
                walk.sites.push(Site::Signal);
                let saved = SAVED_REGISTERS.map(|offset| read(registers.sp().wrapping_add(offset)));
                let [Ok(bp), Ok(sp), Ok(interrupted)] = saved else { break };
                (ip, is_return, registers) =
                    (interrupted, false, UnwindRegsX86_64::new(interrupted, sp, bp));
                continue;
            }
            if function.is_some_and(|function| function.needs_rbx) {
                walk.sites.push(site);
                break;
            }
            let has_table = function.is_some();
            // The compiler's own start-up and shutdown code has neither tables nor frame pointers.
            if !has_table && !is_return && !is_entry && registers.bp() != registers.sp() {
                let is_call = |&(_, word): &(u64, u64)| match locate(
                    spaces,
                    &space,
                    head,
                    word.wrapping_sub(1),
                ) {
                    Some(Site::File(binary, address)) => binary.is_in_function(address),
                    _ => false,
                };
                let slots = [0, 8].map(|offset| registers.sp().wrapping_add(offset));
                let mut words = slots.into_iter().filter_map(|slot| Some((slot, read(slot).ok()?)));
                if let Some((slot, caller)) = words.find(is_call) {
                    walk.sites.push(site);
                    (ip, is_return) = (caller, true);
                    registers = UnwindRegsX86_64::new(caller, slot.wrapping_add(8), registers.bp());
                    continue;
                }
            }
            let frame = match FrameAddress::from_return_address(address.wrapping_add(1)) {
                Some(frame) if is_return => frame,
                _ => FrameAddress::from_instruction_pointer(address),
            };
            let tables = if has_table { tables } else { &self.fallback };
            let cache = &mut self.caches[address as usize % self.caches.len()];
            let step = || tables.unwinder.unwind_frame(frame, &mut registers, cache, &mut read);
            let caller = (has_table || !is_entry).then(|| super::guarded(step));
            walk.sites.push(site);
            match caller {
                Some(Some(Ok(Some(caller)))) => (ip, is_return) = (caller, true),
                // Without a table, a null frame pointer may be any register that happens to be zero.
                Some(Some(Ok(None))) => return Walk { is_complete: has_table, ..walk },
                Some(_) => break,
                None => return Walk { is_complete: true, ..walk },
            }
        }
        walk
    }
}

fn locate(spaces: &mut Spaces, space: &Space, head: &Head, address: u64) -> Option<Site> {
    let region = space.find(address)?;
    let binary = match &region.content {
        Content::Anonymous => return Some(Site::Anonymous(address)),
        Content::Vdso => spaces.binaries.vdso()?,
        Content::File(file) => {
            match spaces.binaries.get(file, head.tid, [region.start, region.end]) {
                Some(binary) => binary,
                None => return Some(Site::Unreadable(file.name())),
            }
        }
    };
    Some(match binary.elf.address_of(region.offset.wrapping_add(address - region.start)) {
        Some(address) => Site::File(binary, address),
        None => Site::Unreadable(binary.name.clone()),
    })
}
