//! Reads the small text files of `/proc` and `/sys`, and collects their values as settings.
//!
//! Every path is relative to a root, which is `/` except in tests. A file that is missing,
//! unreadable or empty yields no setting.

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use crate::model::{Settings, Value};

/// The most bytes that are read from a file that holds one setting.
const MAX_BYTES: u64 = 8192;

pub struct Reader<'a> {
    root: &'a Path,
    found: Settings,
}

impl<'a> Reader<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root, found: Settings::new() }
    }

    pub fn into_settings(self) -> Settings {
        self.found
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.root.join(file)
    }

    /// The trimmed text of a file. If the file lists choices, as in `always [madvise] never`, the
    /// result is only the selected one.
    pub fn read(&self, file: &str) -> Option<String> {
        let mut bytes = Vec::new();
        fs::File::open(self.path(file)).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let chosen =
            text.split_whitespace().find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
        Some(chosen.unwrap_or(text.trim()).to_owned()).filter(|text| !text.is_empty())
    }

    /// The names in a folder, sorted so that `eth2` comes before `eth10`.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        names
    }

    /// The distinct contents of the file with this name in each of the folders, sorted as text.
    pub fn distinct(&self, folders: &[String], file: &str) -> Vec<String> {
        let mut values: Vec<_> =
            folders.iter().filter_map(|folder| self.read(&format!("{folder}/{file}"))).collect();
        values.sort_unstable();
        values.dedup();
        values
    }

    pub fn lines(&self, file: &str) -> impl Iterator<Item = String> + use<> {
        fs::File::open(self.path(file))
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    }

    /// The `name: value` lines of a file, up to the first line that has no colon.
    pub fn fields(&self, file: &str) -> BTreeMap<String, String> {
        let field = |line: String| {
            line.split_once(':')
                .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()))
        };
        self.lines(file).map_while(field).collect()
    }

    /// Records a machine setting, unless its value is `None`.
    pub fn set(&mut self, name: &str, value: impl Into<Option<Value>>) {
        self.found.extend(value.into().map(|value| (name.to_owned(), value)));
    }

    /// Records a machine setting from text that the kernel wrote. The value's type is inferred from the text.
    pub fn set_from_text(&mut self, name: &str, text: impl Into<Option<String>>) {
        let text = text.into().filter(|text| !text.is_empty());
        self.set(name, text.as_deref().map(Value::decode));
    }

    /// Records a machine setting whose value is the content of a file.
    pub fn copy(&mut self, name: &str, file: &str) {
        self.set_from_text(name, self.read(file));
    }

    /// Records a machine setting that lists the distinct contents of the file with this name in
    /// each of the folders.
    pub fn copy_distinct(&mut self, name: &str, folders: &[String], file: &str) {
        let texts = self.distinct(folders, file);
        let number = |text: &String| match Value::decode(text) {
            Value::Number(number) => Some(number),
            _ => None,
        };
        let value = match &texts[..] {
            [] => return,
            [only] => Value::decode(only),
            several => (several.iter().map(number).collect::<Option<_>>())
                .map_or_else(|| Value::Text(several.join(" ")), Value::Numbers),
        };
        self.set(name, value);
    }
}
