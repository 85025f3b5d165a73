//! A server's executable: where its variables are, and what it calls its roles and wait events.

use std::{
    collections::HashMap, fs::File, ops::RangeInclusive, os::unix::fs::MetadataExt, path::Path,
};

use anyhow::{Context, Result, ensure};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, ReadRef,
    RelocationFlags, SegmentFlags,
    elf::{PF_X, R_X86_64_RELATIVE},
    read::elf::ElfFile64,
};
use profiler_common::postgres::{Server, class};

use super::settings;
use crate::arch::emulator::{self, Memory};

const SUPPORTED: RangeInclusive<u32> = 14..=18;
/// What `postgres --version` prints. A fork puts its own name in the brackets.
const BANNER: &[u8] = b"postgres (PostgreSQL) ";
/// No supported version has more of either.
const MAX_CLASS: u32 = 15;
const MAX_EVENT: u32 = 255;
/// Stands for a process's status entry. No program is loaded there.
const PRETENDED_ENTRY: u64 = 1 << 40;

pub struct Program {
    pub version: String,
    pub layout: Server,
    /// The distance of each setting's variable, by its name.
    pub variables: HashMap<&'static str, u64>,
    pub roles: HashMap<u32, String>,
    pub classes: HashMap<u32, String>,
    pub waits: HashMap<u32, String>,
}

/// The file as it would lie in memory at address zero, before it has run.
struct Image<'a> {
    /// The address, the bytes and the size of each segment.
    segments: Vec<(u64, &'a [u8], u64)>,
    /// The words that the dynamic linker fills in.
    pointers: HashMap<u64, u64>,
}

impl Memory for Image<'_> {
    fn bytes(&self, address: u64) -> Option<&[u8]> {
        let (start, bytes, _) =
            self.segments.iter().find(|&&(start, _, size)| address.wrapping_sub(start) < size)?;
        Some(
            bytes
                .get((address - start) as usize..)
                .filter(|rest| !rest.is_empty())
                .unwrap_or(&[0; 8]),
        )
    }

    fn word(&self, address: u64) -> Option<u64> {
        // Each word of the entry holds its own address, so a function that returns one gives it away.
        let pretended = (address.wrapping_sub(PRETENDED_ENTRY) < 4096).then_some(address);
        self.pointers.get(&address).copied().or(pretended)
    }
}

impl Image<'_> {
    /// The name that a function returns for a number. What is no name, it calls unknown or `???`; and what
    /// only a running server could name, `extension`.
    fn ask(&self, function: u64, number: u32) -> Option<String> {
        let address =
            emulator::call(self, function, number.into()).filter(|&address| address != 0)?;
        let text = self.bytes(address)?.split(|&byte| byte == 0).next()?;
        let is_name = (1..64).contains(&text.len())
            && text.iter().all(|&byte| byte.is_ascii_alphanumeric() || b" _-".contains(&byte));
        (is_name && !text.starts_with(b"unknown") && text != b"extension")
            .then(|| String::from_utf8_lossy(text).into_owned())
    }
}

impl Program {
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        // It is read and not mapped: a program that is not running yet can be cut short.
        Self::parse(&ReadCache::new(&file), file.metadata()?.ino())
    }

    fn parse<'a>(bytes: impl ReadRef<'a>, inode: u64) -> Result<Self> {
        const FOREIGN: &str = "the program is not PostgreSQL, or is a fork of it";
        let elf = ElfFile64::<LE, _>::parse(bytes).ok().context(FOREIGN)?;
        let version = elf
            .section_by_name(".rodata")
            .and_then(|text| version(text.data().ok()?))
            .context(FOREIGN)?;
        let major = version
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .and_then(|major| major.parse().ok());
        ensure!(
            major.is_some_and(|major| SUPPORTED.contains(&major)),
            "PostgreSQL {version} is not known; versions {} to {} are",
            SUPPORTED.start(),
            SUPPORTED.end()
        );
        let unknown = |what: &str| {
            format!("this build of PostgreSQL {version} has no {what} of a known form")
        };
        let symbols = elf.dynamic_symbols().filter(ObjectSymbol::is_definition);
        let symbols: HashMap<_, _> = symbols
            .filter_map(|symbol| Some((symbol.name().ok()?, (symbol.address(), symbol.size()))))
            .collect();
        let function =
            |name| symbols.get(name).map(|symbol| symbol.0).with_context(|| unknown(name));

        let is_code = |segment: &_| matches!(ObjectSegment::flags(segment), SegmentFlags::Elf { p_flags } if p_flags & PF_X != 0);
        let code = || elf.segments().filter(is_code);
        let code_start = code().map(|segment| segment.address()).min().context(FOREIGN)?;
        let code_end = code()
            .map(|segment| segment.address().saturating_add(segment.file_range().1))
            .max()
            .context(FOREIGN)?;
        let variable = |name: &str, size| {
            symbols
                .get(name)
                .filter(|symbol| symbol.1 == size)
                .map(|symbol| symbol.0.wrapping_sub(code_start))
        };
        let needed = |name, size| variable(name, size).with_context(|| unknown(name));

        let relocations = elf.dynamic_relocations().into_iter().flatten();
        let relative = relocations.filter(|(_, relocation)| {
            relocation.flags() == RelocationFlags::Elf { r_type: R_X86_64_RELATIVE }
        });
        let mut image = Image {
            segments: elf
                .segments()
                .filter_map(|segment| {
                    Some((segment.address(), segment.data().ok()?, segment.size()))
                })
                .collect(),
            pointers: relative
                .map(|(address, relocation)| (address, relocation.addend() as u64))
                .collect(),
        };
        let status_pointer = needed("MyBEEntry", 8)?;
        image.pointers.insert(status_pointer.wrapping_add(code_start), PRETENDED_ENTRY);
        let query_id = emulator::call(&image, function("pgstat_get_my_query_id")?, 0)
            .map(|address| address.wrapping_sub(PRETENDED_ENTRY));
        let layout = Server {
            inode,
            code_bytes: code_end - code_start,
            backend_type: needed("MyBackendType", 4)?,
            worker_entry: needed("MyBgworkerEntry", 8)?,
            wait_pointer: needed("my_wait_event_info", 8)?,
            status_pointer,
            query_id_offset: query_id
                .filter(|&offset| offset < 4096)
                .with_context(|| unknown("query id"))?,
        };

        let [role, kind, event] =
            ["GetBackendTypeDesc", "pgstat_get_wait_event_type", "pgstat_get_wait_event"]
                .map(function);
        let (role, kind, event) = (role?, kind?, event?);
        let roles: HashMap<_, _> =
            (1..64).filter_map(|number| Some((number, image.ask(role, number)?))).collect();
        let classes: HashMap<_, _> = (1..=MAX_CLASS)
            .filter_map(|class| Some((class, image.ask(kind, class << 24)?)))
            .collect();
        let events = classes.iter().flat_map(|(class, name)| {
            (0..=MAX_EVENT).map(move |number| (class << 24 | number, name))
        });
        let waits: HashMap<_, _> = events
            .filter_map(|(number, class)| {
                Some((number, format!("{class}:{}", image.ask(event, number)?)))
            })
            .collect();
        // The probes go by these classes, and the rules by these names.
        let is_class = |(class, name): (u8, &str)| {
            classes.get(&class.into()).is_some_and(|found| found == name)
        };
        let expected = [
            (class::LWLOCK, "LWLock"),
            (class::LOCK, "Lock"),
            (class::ACTIVITY, "Activity"),
            (class::CLIENT, "Client"),
            (class::IO, "IO"),
        ];
        let has_waits = ["Client:ClientRead", "IO:DataFileRead", "LWLock:WALWrite"]
            .iter()
            .all(|name| waits.values().any(|found| found == name));
        ensure!(has_waits && expected.into_iter().all(is_class), unknown("wait events"));
        ensure!(roles.values().any(|name| name == "client backend"), unknown("roles"));
        let variables = settings::symbols()
            .filter_map(|(name, size)| Some((name, variable(name, size)?)))
            .collect();
        Ok(Self { version, layout, variables, roles, classes, waits })
    }
}

fn version(text: &[u8]) -> Option<String> {
    let rest = text.split(|&byte| byte == 0).find_map(|line| line.strip_prefix(BANNER))?;
    let number = rest.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'.').next()?;
    Some(String::from_utf8_lossy(&number[..number.len().min(16)]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL: run `cargo xtask test`"]
    fn fuzz_a_servers_program() {
        let program =
            Path::new(&std::env::var_os("PROFILER_POSTGRESQL_18").unwrap()).join("postgres");
        crate::fuzz::run(&[std::fs::read(program).unwrap()], 128, |bytes| {
            Program::parse(bytes, 1).is_ok()
        });
    }
}
