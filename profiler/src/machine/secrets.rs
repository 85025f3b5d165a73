//! Keeps credentials out of the settings that can hold them. Only what is known to be harmless passes.

const HIDDEN: &str = "[hidden]";
/// The starts of the kernel's parameters that bear on speed.
const PARAMETERS: &str = "mitigations pti nopti kpti nospec spec spectre retbleed mds tsx l1tf mmio_stale srbds \
    ssbd gather_data reg_file indirect_target tsa vmscape noibrs noibpb nosmt smt preempt isolcpus nohz rcu \
    irqaffinity threadirqs skew_tick idle processor. intel_idle. intel_pstate amd_pstate cpuidle. cpufreq. \
    transparent_hugepage hugepage default_hugepagesz thp_ numa init_on_ slub_ slab_ page_ randomize_ hardened_ \
    clocksource tsc hpet iommu intel_iommu amd_iommu pcie_aspm elevator scsi_mod. nvme nmi_watchdog nowatchdog \
    audit selinux apparmor lsm security lockdown cgroup systemd.unified_cgroup swapaccount psi zswap. maxcpus \
    nr_cpus mem nopcid noinvpcid nokaslr nosmap nosmep clearcpuid split_lock vsyscall delayacct schedstats kvm";
const PLAIN_WORDS: [&str; 5] = ["ro", "rw", "quiet", "splash", "single"];
/// The mount options whose values bear on speed.
const MOUNT_OPTIONS: &str = "data commit barrier stripe errors discard dax compress compress-force space_cache \
    logbufs logbsize allocsize sunit swidth size huge pagesize vers proto rsize wsize nconnect actimeo cache";

fn is_name(text: &str) -> bool {
    text.len() <= 64
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// What follows `--` is for init, and is left out.
pub fn kernel_command_line(line: &str) -> String {
    let mut is_quoted = false;
    let words = line.split(|c: char| {
        is_quoted ^= c == '"';
        c.is_whitespace() && !is_quoted
    });
    let filter = |word: &str| {
        let name = word.split('=').next().unwrap_or_default();
        let is_known = PARAMETERS.split_whitespace().any(|start| name.starts_with(start));
        match word.contains('=') {
            _ if !is_name(name) => HIDDEN.to_owned(),
            _ if is_known || PLAIN_WORDS.contains(&word) => word.to_owned(),
            true => format!("{name}={HIDDEN}"),
            false => HIDDEN.to_owned(),
        }
    };
    words
        .filter(|word| !word.is_empty())
        .take_while(|word| *word != "--")
        .map(filter)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The kernel writes these, so a word without a value is one of its own.
pub fn mount_options(options: &str) -> String {
    let is_kept = |option: &&str| match option.split_once('=') {
        Some((name, _)) => MOUNT_OPTIONS.split_whitespace().any(|known| known == name),
        None => is_name(option),
    };
    options.split(',').filter(is_kept).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_value_is_hidden_whole() {
        let line = r#"ro token="a mitigations=secret b" nopti secret"#;
        assert_eq!(kernel_command_line(line), "ro token=[hidden] nopti [hidden]");
    }
}
