//! Embeds the page's style sheets, its script and its chart library from `profiler/page/`.

use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

macro_rules! asset {
    ($($path:expr),+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/page/", $($path),+))
    };
}

macro_rules! modules {
    ($($name:literal),+ $(,)?) => {
        [$(asset!("src/", $name, ".js")),+]
    };
}

pub const DOCUMENT_STYLE: &str = asset!("src/document.css");
pub const EXPLORER_STYLE: &str =
    concat!(asset!("vendor/uplot/uPlot.min.css"), asset!("src/explorer.css"));

/// The chart library, after its licence, which must go with every copy.
const LIBRARY: &str = concat!(
    "/*\n",
    asset!("vendor/uplot/LICENSE"),
    "\n*/\n",
    asset!("vendor/uplot/uPlot.iife.min.js")
);

/// The script's modules, each after those that it imports.
const MODULES: &[&str] = &modules![
    "dom",
    "format",
    "address",
    "store",
    "samples",
    "time-axis",
    "events",
    "time-keys",
    "time-chart",
    "toolbar",
    "layers",
    "activity",
    "table",
    "rankings",
    "blockers",
    "breakdown",
    "heatmap",
    "kernel-charts",
    "stacks",
    "frames",
    "flamegraph",
    "main",
];

/// The chart library, and then the page's own script.
///
/// A module that is inline cannot be imported, so the modules are joined into one without their `import`
/// statements. Their top-level names must therefore all differ.
pub fn scripts() -> [String; 2] {
    let mut is_in_import = false;
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n')).filter(|line| {
        let is_import = is_in_import || line.starts_with("import ");
        is_in_import = is_import && !line.trim_end().ends_with(';');
        !is_import
    });
    [LIBRARY.to_owned(), lines.collect()]
}

/// The source expression with which a Content Security Policy allows exactly this inline script.
pub fn hash_source(script: &str) -> String {
    // A browser hashes the script after it has normalised the ends of lines.
    let digest = Sha256::digest(script.replace("\r\n", "\n"));
    format!("'sha256-{}'", BASE64_STANDARD.encode(digest))
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs};

    use super::*;

    #[test]
    fn every_module_is_embedded_and_no_two_declare_one_name() {
        let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page/src")).unwrap();
        for path in folder.map(|entry| entry.unwrap().path()) {
            let is_module = path.extension().is_some_and(|ending| ending == "js");
            let text = fs::read_to_string(&path).unwrap();
            assert!(!is_module || MODULES.contains(&&*text), "{} is left out", path.display());
        }
        let ([_, script], mut names) = (scripts(), BTreeSet::new());
        for line in script.lines().map(|line| line.trim_start_matches("export ")) {
            let mut words = line.split([' ', '(']);
            if let Some("const" | "let" | "function" | "class") = words.next() {
                assert!(names.insert(words.next()), "declared twice: {line}");
            }
        }
        assert!(names.len() > MODULES.len());
    }

    #[test]
    fn no_script_can_end_its_element() {
        for script in scripts().map(|script| script.to_lowercase()) {
            assert!(!script.contains("</script") && !script.contains("<!--"));
        }
    }
}
