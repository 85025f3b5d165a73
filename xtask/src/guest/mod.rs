//! Runs a script as root in a QEMU guest that sees the host's files, read-only, and no network.

mod kernel;

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use profiler_tests::process::Owned;

use self::kernel::Kernel;
pub use self::kernel::Series;
use crate::{
    packages,
    run::{self, Run, step},
};

const TIME_LIMIT: &str = "35m";
/// The last two are for speed. QEMU translates a program again at each new address, and the clock
/// that Linux would choose is an emulated device.
const BOOT_OPTIONS: &str =
    "console=ttyS0 loglevel=3 panic=-1 pci=nomsi profiler.guest=1 norandmaps tsc=reliable";

/// A line of output that starts with this is data for the caller.
pub const DATA: &str = "guest-data ";

/// As one word of a script.
pub fn quoted(text: impl AsRef<Path>) -> String {
    format!("'{}'", text.as_ref().to_string_lossy().replace('\'', r"'\''"))
}

/// Like [`run`], for a script that makes files: those that it leaves in `$OUT` arrive in `folder`.
pub fn run_for_files(
    series: Series,
    boot_options: &str,
    script: &str,
    folder: &Path,
) -> Result<()> {
    // A guest has no disk to write to, so the files leave it as text.
    let script = format!(
        "export OUT=/run/out; mkdir $OUT\n{script}\ntar -cC $OUT . | base64 | sed 's/^/{DATA}/'"
    );
    let text = tempfile::NamedTempFile::new()?;
    fs::write(&text, run(series, boot_options, &script)?)?;
    let unpack = r#"base64 --decode "$0" | tar -x --no-same-owner --no-overwrite-dir -C "$1""#;
    Command::new("sh").args(["-c", unpack]).args([text.path(), folder]).run()
}

/// Installs what a guest needs. Only one of these may run at a time.
pub fn set_up(series: Series) -> Result<Kernel> {
    packages::provide(&[
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("modprobe", "kmod"),
        ("cpio", "cpio"),
        ("xz", "xz-utils"),
    ])?;
    static_busybox()?;
    Kernel::fetch(series)
}

/// Runs a script in a new guest, shows what it prints, and returns its [`DATA`].
pub fn run(series: Series, boot_options: &str, script: &str) -> Result<String> {
    let kernel = set_up(series)?;
    let folder = tempfile::tempdir()?;
    let initramfs = folder.path().join("initramfs");
    pack(&kernel, script, &folder.path().join("files"), &initramfs)?;

    step(&format!("Booting Linux {} {boot_options}", kernel.release));
    // Always emulated: nested KVM can be present and still not boot a guest. And on one thread: on
    // several, QEMU 7.2 can keep a breakpoint that the kernel has patched out, and the guest hangs.
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIME_LIMIT, "qemu-system-x86_64", "-accel", "tcg,thread=single"])
        .args([
            "-m",
            "2G",
            "-smp",
            "2",
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
        ])
        // Under a hypervisor, a page's first use can take longer than what a test is timing.
        .arg("-mem-prealloc")
        .args([
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
        ])
        .args(["-append", &format!("{BOOT_OPTIONS} {boot_options}")])
        // Without MSI, the tests get a shared interrupt line: this device's and the file system's.
        .args(["-device", "virtio-rng-pci,addr=6"])
        // Two disks that keep nothing; the second is slow.
        .args([
            "-drive",
            "if=none,id=fast,format=raw,file=null-co://",
            "-device",
            "virtio-blk-pci,drive=fast,addr=9",
        ])
        .args([
            "-drive",
            "if=none,id=slow,format=raw,file=null-co://,throttling.iops-write=60",
            "-device",
            "virtio-blk-pci,drive=slow,addr=a",
        ])
        .arg("-kernel")
        .arg(kernel.image())
        .arg("-initrd")
        .arg(&initramfs);
    let mut qemu = Owned::spawn(qemu.stdin(Stdio::null()).stdout(Stdio::piped()))?;
    let series = kernel.release.split('.').take(2).collect::<Vec<_>>().join(".");
    let (mut status, mut data) = (None::<i32>, String::new());
    qemu.read_lines(|line| match (line.strip_prefix("guest-status "), line.strip_prefix(DATA)) {
        (Some(code), _) => status = code.parse().ok(),
        (None, Some(piece)) => data += piece,
        (None, None) => println!("[{series}] {line}"),
    })?;
    let status = status
        .with_context(|| format!("Linux {} crashed, or ran past {TIME_LIMIT}", kernel.release))?;
    ensure!(status == 0, "the script failed on Linux {} (status {status})", kernel.release);
    Ok(data)
}

/// Makes an initramfs that can mount the host's files.
fn pack(kernel: &Kernel, script: &str, files: &Path, archive: &Path) -> Result<()> {
    fs::create_dir_all(files.join("modules"))?;
    fs::copy(static_busybox()?, files.join("busybox"))?;
    fs::write(files.join("script"), script)?;
    fs::write(files.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(files.join("init"), PermissionsExt::from_mode(0o755))?;
    for (index, module) in kernel
        .modules(&["virtio_pci", "9pnet_virtio", "9p", "virtio_rng", "virtio_blk", "brd"])?
        .iter()
        .enumerate()
    {
        let unpacked = File::create(files.join(format!("modules/{index:02}.ko")))?;
        // With these options, a file that is not compressed passes through.
        Command::new("xz")
            .args(["--decompress", "--stdout", "--force"])
            .arg(module)
            .stdout(unpacked)
            .run()?;
    }
    Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc"])
        .current_dir(files)
        .stdout(File::create(archive)?)
        .run()
}

/// Unpacked, because installing it would displace the `busybox` package.
fn static_busybox() -> Result<std::path::PathBuf> {
    let root = run::cache()?.join("busybox-static");
    if !root.exists() {
        packages::unpack("busybox-static", &root, |_| Ok(()))?;
    }
    ["bin/busybox", "usr/bin/busybox"]
        .iter()
        .map(|path| root.join(path))
        .find(|path| path.exists())
        .context("no busybox")
}
