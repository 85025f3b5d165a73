//! Builds the packages' `copyright` file, which holds the licence of everything that is linked into
//! the binary or embedded in it. The build fails if a crate is available only under a GPL licence.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    page,
    run::{Run, cargo},
};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const PREFACE: &str = "\
profiler is under the MIT licence or the Apache License 2.0, as you choose: see LICENSE-MIT and
LICENSE-APACHE. So are Rust's standard library, and the aya crates in the probes.

This binary is statically linked with the GNU C Library, which is under the LGPL 2.1 or later. To link
it with another build of that library, build profiler from its source. The source of each crate below
is published on crates.io under that name and version.
";
const MIT: &str = include_str!("../../../LICENSE-MIT");
/// The files with the licence of the statically linked C library: its copyright notice, and the
/// LGPL, to which the notice refers.
const SYSTEM: [&str; 2] = ["/usr/share/doc/libc6/copyright", "/usr/share/common-licenses/LGPL-2.1"];

/// Returns the licence texts in a crate's folder, including those of any C code that it bundles.
fn texts(folder: &Path) -> BTreeSet<String> {
    let is_licence = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_uppercase();
        ["LICEN", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE"]
            .iter()
            .any(|start| name.starts_with(start))
            && !name.contains("GPL")
    };
    let files = walkdir::WalkDir::new(folder).max_depth(3).into_iter().flatten().filter(is_licence);
    files
        .filter_map(|file| fs::read_to_string(file.path()).ok())
        .map(|text| text.trim().replace('\r', ""))
        .collect()
}

pub fn gather() -> Result<String> {
    let tree = [
        "tree",
        "--locked",
        "--package=profiler",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--target",
        TARGET,
    ];
    let tree = cargo().args(tree).read()?;
    let linked: BTreeSet<_> =
        tree.lines().map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect();
    let metadata = cargo()
        .args(["metadata", "--locked", "--format-version=1", "--filter-platform", TARGET])
        .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let (mut out, mut users) = (format!("{PREFACE}\n"), BTreeMap::<_, Vec<_>>::new());
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        if !linked.contains(&name) || package["source"].is_null() {
            continue;
        }
        let is_usable = |choice: &str| !choice.is_empty() && !choice.contains("GPL");
        ensure!(
            field("license").split(" OR ").any(is_usable),
            "{name} has no licence that may be linked"
        );
        out += &format!("{name}: {} {}\n", field("license"), field("repository"));
        let mut texts = texts(Path::new(field("manifest_path")).parent().context("no folder")?);
        if texts.is_empty() {
            ensure!(
                field("license").split(" OR ").any(|choice| choice == "MIT"),
                "{name} ships no licence text"
            );
            let authors: Vec<_> = package["authors"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .collect();
            let terms = &MIT[MIT.find("Permission").unwrap_or(0)..];
            texts.insert(format!(
                "Copyright (c) the contributors to {}: {}\n\n{terms}",
                field("name"),
                authors.join(", ")
            ));
        }
        for text in texts {
            users.entry(text).or_default().push(name.clone());
        }
    }
    let (library, licence) = page::library()?;
    out += &format!("{library}, which HTML pages embed: MIT https://github.com/leeoniya/uPlot\n");
    users.entry(licence).or_default().push(library);
    for path in SYSTEM {
        let text = fs::read_to_string(path)
            .with_context(|| format!("cannot read {path}; the packages are built on Debian"))?;
        users.insert(text, vec!["The GNU C Library".to_owned()]);
    }
    users
        .iter()
        .for_each(|(text, names)| out += &format!("\n==== {} ====\n\n{text}\n", names.join(", ")));
    Ok(out)
}
