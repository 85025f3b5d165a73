//! Downloads debug files, only from the servers that `DEBUGINFOD_URLS` names.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;

const MAX_BYTES: u64 = 2 << 30;
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const TIME_TO_SEND: Duration = Duration::from_secs(90);

pub struct Servers {
    /// One that fails is not asked again.
    urls: Vec<String>,
    /// Laid out as that of elfutils, so that gdb and perf share it.
    cache: Option<PathBuf>,
}

impl Servers {
    pub fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let urls: Vec<_> =
            urls.split_whitespace().map(|url| url.trim_end_matches('/').to_owned()).collect();
        let caches = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")));
        let cache = env::var_os("DEBUGINFOD_CACHE_PATH").map(PathBuf::from);
        let cache = cache.or(caches.map(|caches| caches.join("debuginfod_client")));
        Self { cache: cache.filter(|_| !urls.is_empty()), urls }
    }

    /// Where the debug file with this build id now is.
    pub fn fetch(&mut self, build_id: &str) -> Option<PathBuf> {
        let folder = self.cache.as_ref()?.join(build_id);
        let path = folder.join("debuginfo");
        let is_there = || fs::metadata(&path).is_ok_and(|file| file.len() != 0);
        self.urls.retain(|server| {
            let url = format!("{server}/buildid/{build_id}/debuginfo");
            let result = if is_there() { Ok(()) } else { download(&url, &folder, &path) };
            // The address can hold a password.
            let host = server
                .rsplit(['@', '/'])
                .find(|part| part.contains(['.', ':']))
                .unwrap_or_default();
            result
                .inspect_err(|error| {
                    log::warn!("debuginfod at {host} is not asked again: {error:#}")
                })
                .is_ok()
        });
        is_there().then_some(path)
    }
}

/// It is no error that the server lacks the file.
fn download(url: &str, folder: &Path, path: &Path) -> Result<()> {
    let request = ureq::get(url)
        .config()
        .timeout_connect(Some(TIME_TO_ANSWER))
        .timeout_recv_response(Some(TIME_TO_ANSWER))
        .timeout_global(Some(TIME_TO_SEND));
    let mut body = match request.build().call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(()),
        response => response?.into_body(),
    };
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut body.with_config().limit(MAX_BYTES).reader(), &mut file)?;
    file.persist(path)?;
    Ok(())
}
