//! Finds the kernel functions that a user's names and globs stand for, in `/proc/kallsyms`.

mod refusals;

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use wildmatch::WildMatch;

pub use self::refusals::is_locking;
use crate::arch::kernel_symbols::SYSCALL_PREFIX;

/// The most functions that one capture traces.
pub const MAX_FUNCTIONS: usize = 32;
/// The most names that a message suggests or lists.
const MAX_LISTED: usize = 5;
/// The longest name or glob, which is that of the kernel's longest symbol.
const MAX_NAME: usize = 512;
/// The parts of the kernel's code that hold nothing that may be traced, by the start of their symbols.
const REFUSED_SECTIONS: [(&str, &str); 4] = [
    ("__lock_text", "locking code"),
    ("__entry_text", "the kernel's entry, exit or idle code"),
    ("__noinstr_text", "code that the kernel protects from tracing"),
    ("__kprobes_text", "code that the kernel protects from tracing"),
];

/// A kernel function, or one of the copies that the compiler made of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// The function's symbol, with any suffix such as `.isra.0`.
    pub symbol: String,
    /// The symbol's address, or zero if the kernel hides it.
    pub address: u64,
    /// Whether the user named the function, rather than a glob that matches it.
    pub is_named: bool,
}

/// A function's name without the suffix that the compiler gave to a copy or a fragment of it.
pub fn base_name(symbol: &str) -> &str {
    symbol.split('.').next().unwrap_or(symbol)
}

/// Whether a symbol stands for a whole function. A fragment, such as `name.cold`, is not entered by each call.
pub fn is_whole(symbol: &str) -> bool {
    !symbol.contains(".cold") && !symbol.contains(".part")
}

/// The symbols of the kernel's code, with their addresses, by their names without a suffix.
pub struct Symbols<'a>(BTreeMap<&'a str, Vec<(&'a str, u64)>>);

/// The functions to trace, and a remark on each that a glob matched and that is left out.
#[derive(Default)]
pub struct Selection {
    pub functions: Vec<Function>,
    pub remarks: Vec<String>,
}

impl<'a> Symbols<'a> {
    /// Parses the text of `/proc/kallsyms`. blazesym can find a symbol by its address, but cannot list them.
    pub fn parse(text: &'a str) -> Self {
        let mut symbols: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for mut words in text.lines().map(str::split_whitespace) {
            if let (Some(address), Some("t" | "T" | "w" | "W"), Some(symbol)) =
                (words.next(), words.next(), words.next())
                && !symbol.starts_with("__pfx_")
                && !symbol.starts_with("__cfi_")
            {
                symbols
                    .entry(base_name(symbol))
                    .or_default()
                    .push((symbol, u64::from_str_radix(address, 16).unwrap_or(0)));
            }
        }
        Self(symbols)
    }

    /// Fails unless every name can be traced, every glob matches something that can, and they are few enough.
    pub fn select(&self, patterns: &[String]) -> Result<Selection> {
        let (mut selection, mut mistakes) = (Selection::default(), Vec::new());
        for pattern in patterns {
            ensure!(
                pattern.len() <= MAX_NAME,
                "the name of a kernel function has at most {MAX_NAME} characters"
            );
            let pattern = without_decoration(pattern);
            let is_named = !pattern.contains(['*', '?']);
            let names = match is_named {
                true => self.named(pattern).map(|name| vec![name]),
                false => self.matching(pattern, &mut selection.remarks),
            };
            let Ok(names) = names.map_err(|mistake| mistakes.push(mistake.to_string())) else {
                if mistakes.len() == MAX_LISTED {
                    break;
                }
                continue;
            };
            let is_chosen = |symbol: &str| {
                is_whole(symbol) && (!is_named || !pattern.contains('.') || symbol == pattern)
            };
            for &(symbol, address) in
                names.iter().flat_map(|name| &self.0[name]).filter(|it| is_chosen(it.0))
            {
                // Some functions have several names.
                let is_same = |known: &Function| {
                    known.symbol == symbol || (address != 0 && known.address == address)
                };
                if !selection.functions.iter().any(is_same) {
                    selection.functions.push(Function {
                        symbol: symbol.to_owned(),
                        address,
                        is_named,
                    });
                }
                ensure!(
                    selection.functions.len() <= MAX_FUNCTIONS,
                    "at most {MAX_FUNCTIONS} functions can be traced at once, and {}; name fewer",
                    match names.len() {
                        count if count > MAX_FUNCTIONS =>
                            format!("{pattern} matches {count}, such as {}", listed(&names)),
                        _ => format!("{pattern} makes it more"),
                    }
                );
            }
        }
        ensure!(mistakes.is_empty(), "{}", mistakes.join(". Also, "));
        Ok(selection)
    }

    fn named(&self, symbol: &str) -> Result<&'a str> {
        let name = base_name(symbol);
        let known = self
            .0
            .get_key_value(name)
            .filter(|(_, all)| name == symbol || all.iter().any(|it| it.0 == symbol));
        let reason = match known.map(|(&name, _)| (name, self.obstacle(name))) {
            Some(_) if !is_whole(symbol) => "it is only a fragment of a function".to_owned(),
            Some((name, None)) => return Ok(name),
            Some((_, Some(reason))) => reason,
            None => match refusals::reason(name) {
                Some(kind) => format!("this kernel has no such function, and by its name {}", unsafe_because(kind)),
                None if self.0.contains_key(&*format!("{}{name}", SYSCALL_PREFIX)) => {
                    format!("it is a syscall, which `profiler syscalls -e {name}` times")
                }
                None => "this kernel has no such function; it may be inlined, renamed, in a module that is not loaded, or a part of a program".to_owned(),
            },
        };
        let hint =
            if is_locking(name) { "; `profiler locks` times the waits for locks" } else { "" };
        bail!("cannot trace {symbol}: {reason}{hint}{}", self.near(name))
    }

    fn matching(&self, pattern: &str, remarks: &mut Vec<String>) -> Result<Vec<&'a str>> {
        let glob = WildMatch::new(pattern);
        let (mut names, mut refused) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &name in self.0.keys().filter(|name| glob.matches(name)) {
            match self.obstacle(name) {
                Some(reason) => refused.entry(reason).or_default().push(name),
                None => names.push(name),
            }
        }
        let near = || self.near(&pattern.replace(['*', '?'], ""));
        match refused.iter().max_by_key(|(_, names)| names.len()) {
            None if names.is_empty() => bail!("no kernel function matches {pattern}{}", near()),
            Some((reason, refused)) if names.is_empty() => {
                bail!(
                    "cannot trace anything that {pattern} matches, such as {}: {reason}{}",
                    refused[0],
                    near()
                )
            }
            _ => remarks.extend(
                refused
                    .iter()
                    .map(|(reason, names)| format!("leaving out {}: {reason}", listed(names))),
            ),
        }
        Ok(names)
    }

    /// Why a function that the kernel has cannot be traced.
    fn obstacle(&self, name: &str) -> Option<String> {
        let whole: Vec<_> = self.0[name].iter().filter(|(symbol, _)| is_whole(symbol)).collect();
        let edge =
            |section: &str, edge: &str| Some(self.0.get(&*format!("{section}_{edge}"))?.first()?.1);
        let holds_it = |section: &str| {
            let edges = edge(section, "start").zip(edge(section, "end"));
            edges.is_some_and(|(start, end)| {
                whole.iter().any(|(_, address)| (start..end).contains(address))
            })
        };
        let by_section =
            || REFUSED_SECTIONS.into_iter().find(|(section, _)| holds_it(section)).map(|it| it.1);
        if let Some(kind) = refusals::reason(name).or_else(by_section) {
            Some(unsafe_because(kind))
        } else if whole.is_empty() {
            Some("it is inlined into its callers, and only a fragment of it is left".to_owned())
        } else {
            let is_ambiguous = whole
                .iter()
                .enumerate()
                .any(|(index, it)| whole[..index].iter().any(|other| other.0 == it.0));
            is_ambiguous.then(|| {
                "several functions have that name, and a probe cannot choose among them".to_owned()
            })
        }
    }

    /// The end of a message that suggests functions with a similar name which can be traced, if there are any.
    fn near(&self, wanted: &str) -> String {
        let wanted = wanted.trim_matches('_').to_lowercase();
        let is_generic = |name: &str| {
            let prefix = name.strip_suffix(&wanted);
            prefix.is_some_and(|prefix| ["vfs_", "do_", SYSCALL_PREFIX].contains(&prefix))
        };
        let has_word =
            |name: &str| name.starts_with(&wanted) || name.contains(&format!("_{wanted}"));
        let distance = |name: &str| match name.len().abs_diff(wanted.len()) {
            _ if is_generic(name) => Some(0),
            extra if wanted.len() > 2 && name.contains(&wanted) && has_word(name) => {
                Some(1 + extra / 4)
            }
            0..=3 => Some(strsim::osa_distance(name, &wanted))
                .filter(|&edits| edits <= 1 + wanted.len() / 5),
            _ => None,
        };
        let mut names: Vec<_> =
            self.0.keys().filter_map(|&name| Some((distance(name)?, name))).collect();
        names.sort_unstable();
        let names =
            names.into_iter().map(|(_, name)| name).filter(|name| self.obstacle(name).is_none());
        match &names.take(MAX_LISTED).collect::<Vec<_>>()[..] {
            [] => String::new(),
            names => format!("; near matches: {}", names.join(", ")),
        }
    }
}

/// A name without what other tracers and prose put around it, as in `kprobe:vfs_read` or `vfs_read()`.
fn without_decoration(pattern: &str) -> &str {
    const KINDS: [&str; 8] =
        ["kprobe", "kretprobe", "fentry", "fexit", "kfunc", "kretfunc", "k", "kr"];
    let name =
        pattern.split_once(':').filter(|(kind, _)| KINDS.contains(kind)).map_or(pattern, |it| it.1);
    name.strip_suffix("()").unwrap_or(name)
}

fn unsafe_because(kind: &str) -> String {
    format!("it is {kind}, where a probe can hang or crash the kernel")
}

fn listed(names: &[&str]) -> String {
    let more = names.len().saturating_sub(MAX_LISTED);
    names[..names.len() - more].join(", ")
        + &if more == 0 { String::new() } else { format!(" and {more} more") }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "10 T __pfx_vfs_read\n20 T vfs_read\n30 t vfs_readv\n40 t vfs_read.cold\n50 t walk.isra.0\n\
        58 t walk.constprop.0\n60 t gone.part.0\n70 t show\n80 t show\t[ext4]\n90 T __lock_text_start\na0 T vfs_spin\n\
        b0 T __lock_text_end\nc0 T vfs_rcu_read\nd0 D vfs_table\ne0 T __do_sys_getpid\ne0 T __x64_sys_getpid\n";

    fn select(kallsyms: &str, patterns: &str) -> Result<Vec<String>, String> {
        let patterns: Vec<_> = patterns.split(' ').map(str::to_owned).collect();
        let selection =
            Symbols::parse(kallsyms).select(&patterns).map_err(|error| error.to_string())?;
        Ok(selection
            .functions
            .into_iter()
            .map(|function| function.symbol)
            .chain(selection.remarks)
            .collect())
    }

    #[test]
    fn a_name_stands_for_each_whole_copy_and_a_function_is_traced_once() {
        assert_eq!(
            select(KALLSYMS, "walk vfs_read vfs_read").unwrap(),
            ["walk.isra.0", "walk.constprop.0", "vfs_read"]
        );
        assert_eq!(
            select(KALLSYMS, "kprobe:vfs_read vfs_readv()").unwrap(),
            ["vfs_read", "vfs_readv"]
        );
        assert_eq!(select(KALLSYMS, "walk.isra.0").unwrap(), ["walk.isra.0"]);
        assert_eq!(select(KALLSYMS, "__x64_sys_getpid *getpid").unwrap(), ["__x64_sys_getpid"]);
    }

    #[test]
    fn a_glob_leaves_out_what_is_refused_and_says_so() {
        let selected = select(KALLSYMS, "vfs_*").unwrap();
        assert_eq!(selected[..2], ["vfs_read", "vfs_readv"]);
        assert!(
            selected[2].starts_with("leaving out vfs_rcu_read: it is RCU code"),
            "{selected:?}"
        );
        assert!(
            selected[3].starts_with("leaving out vfs_spin: it is locking code"),
            "{selected:?}"
        );
    }

    #[test]
    fn a_name_that_cannot_be_traced_gets_the_reason_and_near_matches() {
        for (pattern, reason, near) in [
            ("vfs_raed", "no such function", "vfs_read, vfs_readv"),
            ("VFS_READ", "no such function", "vfs_read, vfs_readv"),
            ("vfs_table", "no such function", ""),
            ("gone", "inlined into its callers", ""),
            ("show", "several functions", ""),
            ("vfs_spin", "locking code", ""),
            ("spin_lock", "locking code", ""),
            ("vfs_read.cold", "a fragment", "vfs_read, vfs_readv"),
            ("getpid", "`profiler syscalls -e getpid`", "__x64_sys_getpid, __do_sys_getpid"),
            ("show gone", "among them. Also, cannot trace gone", ""),
            ("*rcu*", "RCU code", ""),
            ("wlak*", "no kernel function matches", "walk"),
        ] {
            let message = select(KALLSYMS, pattern).unwrap_err();
            assert!(message.contains(reason), "{message}");
            assert_eq!(
                message.split_once("near matches: ").map_or("", |it| it.1),
                near,
                "{message}"
            );
        }
    }

    #[test]
    fn thirty_two_functions_are_allowed_and_one_more_is_not() {
        let kallsyms =
            |count| (1..=count).map(|index| format!("{index:x} T f{index}\n")).collect::<String>();
        assert_eq!(select(&kallsyms(32), "f*").unwrap().len(), 32);
        assert!(select(&kallsyms(33), "f*").unwrap_err().contains("f* matches 33"));
    }

    #[test]
    fn fuzz_the_kernels_symbols_and_the_names_that_a_user_gives() {
        crate::fuzz::run(&[KALLSYMS], 8, |text| {
            select(&String::from_utf8_lossy(text), "walk vfs_*").is_ok()
        });
        crate::fuzz::run(&["walk.isra.0", "vfs_r?a*"], 8, |name| {
            select(KALLSYMS, &String::from_utf8_lossy(name)).is_ok()
        });
    }
}
