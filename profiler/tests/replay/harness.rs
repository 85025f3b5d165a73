//! Runs the real `profiler` binary on saved recordings, in a temporary folder.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Command, Output},
};

use profiler::model::{Profile, file};
use serde_json::Value;
use tempfile::TempDir;

pub const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replay/recordings");

pub fn recorded(name: &str) -> Profile {
    let path = format!("{RECORDINGS}/{name}.kprof");
    file::load(File::open(&path).expect(&path), profiler::registry::catalog()).unwrap()
}

pub struct Folder(TempDir);

impl Folder {
    /// Makes a folder that holds each profile as `NAME.kprof`.
    pub fn with(profiles: &[(&str, &Profile)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, profile) in profiles {
            file::save(&mut File::create(folder.path(&format!("{name}.kprof"))).unwrap(), profile)
                .unwrap();
        }
        folder
    }

    /// Makes a folder that holds copies of the committed recordings with these names.
    pub fn with_recorded(names: &[&str]) -> Self {
        let folder = Self::with(&[]);
        for file in names.iter().map(|name| format!("{name}.kprof")) {
            fs::copy(format!("{RECORDINGS}/{file}"), folder.path(&file)).unwrap();
        }
        folder
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// Runs `profiler` with these space-separated arguments, and nothing from the caller's environment.
    pub fn output(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_profiler"));
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .env_clear()
            .env("TZ", "UTC");
        command.output().unwrap()
    }

    /// Runs a `profiler` command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let output = self.output(arguments);
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    /// Runs a `profiler` command with `-o FILE`, and returns the content of that file.
    pub fn written(&self, arguments: &str, file: &str) -> Vec<u8> {
        self.run(&format!("{arguments} -o {file}"));
        fs::read(self.path(file)).unwrap()
    }

    /// A written file's text. Of an HTML page, only the body is kept, up to the scripts that end a report.
    pub fn written_text(&self, arguments: &str, file: &str) -> String {
        let text = String::from_utf8(self.written(arguments, file)).unwrap();
        let body = text.split_once("</head>").map_or(&*text, |(_, body)| body);
        body.split_once(r#"<script id="data""#).map_or(body, |(shown, _)| shown).to_owned()
    }
}
