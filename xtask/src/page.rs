//! Checks the HTML page's script and styles in `profiler/page/`, and names the chart library that is vendored there.
//!
//! The tools come from the npm registry, in the versions of that folder's lock file, and go into xtask's cache.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    packages,
    run::{Run, cache, step, workspace},
};

const MANIFESTS: [&str; 2] = ["package.json", "package-lock.json"];
/// The files of the package `uplot` that are vendored.
const VENDORED: [&str; 4] =
    ["LICENSE", "dist/uPlot.d.ts", "dist/uPlot.iife.min.js", "dist/uPlot.min.css"];

fn folder() -> PathBuf {
    workspace().join("profiler/page")
}

/// Runs the linter, the formatter's check and the type checker, and compares the vendored library with its package.
pub fn lint() -> Result<()> {
    let modules = install_tools()?;
    let tool = |name: &str| {
        let mut command = Command::new(modules.join(".bin").join(name));
        command.current_dir(folder());
        command
    };
    tool("biome").args(["ci", "--error-on-warnings"]).run()?;
    tool("tsc").args(["--project", "."]).run()?;
    for file in VENDORED.map(Path::new) {
        let original = modules.join("uplot").join(file);
        let copy = folder().join("vendor/uplot").join(file.file_name().unwrap_or_default());
        ensure!(
            fs::read(&original)? == fs::read(&copy)?,
            "{} differs from the version in package.json; copy {} over it",
            copy.display(),
            original.display()
        );
    }
    Ok(())
}

/// Returns the `node_modules` folder of the locked tools, which are installed first if necessary.
fn install_tools() -> Result<PathBuf> {
    packages::provide(&[("node", "nodejs"), ("npm", "npm")])?;
    let mut hasher = DefaultHasher::new();
    for name in MANIFESTS {
        fs::read(folder().join(name))?.hash(&mut hasher);
    }
    let root = cache()?.join(format!("page-tools-{:016x}", hasher.finish()));
    if !root.exists() {
        step(&format!("Installing Biome and TypeScript with npm into {}", root.display()));
        let staging = tempfile::tempdir_in(cache()?)?;
        for name in MANIFESTS {
            fs::copy(folder().join(name), staging.path().join(name))?;
        }
        let options = ["ci", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"];
        Command::new("npm").args(options).current_dir(&staging).read()?;
        // Another checkout may have installed the same tools meanwhile.
        fs::rename(&staging, &root).or_else(|error| root.exists().then_some(()).ok_or(error))?;
    }
    Ok(root.join("node_modules"))
}

/// The chart library's name with its version, and the text of its licence.
pub fn library() -> Result<(String, String)> {
    let manifest: Value = serde_json::from_slice(&fs::read(folder().join("package.json"))?)?;
    let version = manifest["devDependencies"]["uplot"].as_str().context("uPlot has no version")?;
    let licence = fs::read_to_string(folder().join("vendor/uplot/LICENSE"))?;
    Ok((format!("uPlot v{version}"), licence.trim().replace('\r', "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credited_version_is_the_one_in_the_vendored_script() {
        let (name, licence) = library().unwrap();
        let script = fs::read_to_string(folder().join("vendor/uplot/uPlot.iife.min.js")).unwrap();
        let version = name.strip_prefix("uPlot ").unwrap();
        assert!(script.lines().next().unwrap().contains(&format!("({version})")), "{name}");
        assert!(licence.contains("Leon Sorokin"), "{licence}");
    }
}
