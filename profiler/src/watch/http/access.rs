//! Decides who may read the page over the history, which names users, databases, clients and files.
//!
//! A request needs the token from a file that only its owner can read. Its `Host` must be an address or a name of this
//! machine, so that a web page cannot reach the server through a DNS name that it points here.

use std::{
    fs::File,
    io::{self, Read, Write},
    net::IpAddr,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_URL_SAFE_NO_PAD};
use hyper::{HeaderMap, header, http::uri::Authority};
use nix::{fcntl::OFlag, unistd::geteuid};
use subtle::ConstantTimeEq;

/// The lengths of a token, in characters. A shorter one could be guessed.
const LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;

pub struct Token(String);

impl Token {
    /// Reads the token from a file. If there is no such file, it is made with a random token.
    pub fn open(path: &Path) -> Result<Self> {
        match create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created,
        }
        .map_err(anyhow::Error::from)
        .and_then(|()| read(path))
        .with_context(|| {
            format!("cannot take the token for --serve-history from {}", path.display())
        })
    }

    /// Whether a request has the token, as a bearer token or as the password of any user.
    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let given = || {
            let (scheme, value) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            match scheme.to_ascii_lowercase().as_str() {
                "bearer" => Some(value.trim().to_owned()),
                "basic" => {
                    let pair =
                        String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
                    Some(pair.split_once(':')?.1.trim().to_owned())
                }
                _ => None,
            }
        };
        given().is_some_and(|given| given.as_bytes().ct_eq(self.0.as_bytes()).into())
    }
}

fn create(path: &Path) -> io::Result<()> {
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    // A read-only file system refuses to create a file even if it exists.
    if path.symlink_metadata().is_ok() {
        return Ok(());
    }
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let written =
        writeln!(file, "{}", BASE64_URL_SAFE_NO_PAD.encode(random)).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = std::fs::remove_file(path))
}

fn read(path: &Path) -> Result<Token> {
    // Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    let status = file.metadata()?;
    ensure!(status.is_file(), "it is not a regular file");
    ensure!(
        [0, geteuid().as_raw()].contains(&status.uid()),
        "it belongs to user {}, who could then read the history; give it to the user that runs `watch`",
        status.uid()
    );
    ensure!(
        status.mode() & 0o077 == 0,
        "its mode is {:03o}, so others than its owner can use it; run `chmod 600` on it, and change the token if they may have read it",
        status.mode() & 0o777
    );
    let mut bytes = Vec::new();
    file.take(2 * *LENGTHS.end() as u64).read_to_end(&mut bytes)?;
    parse(&String::from_utf8_lossy(&bytes))
}

fn parse(text: &str) -> Result<Token> {
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        LENGTHS.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "it must hold one word of {} to {} ASCII characters; delete it to have a random token made",
        LENGTHS.start(),
        LENGTHS.end()
    );
    Ok(Token(token.to_owned()))
}

/// Whether a request's one `Host` is an IP address, `localhost` or this machine's name.
pub fn is_own_host(headers: &HeaderMap, machine: &str) -> bool {
    let mut hosts = headers.get_all(header::HOST).iter();
    let only = hosts.next().filter(|_| hosts.next().is_none());
    let authority = only.and_then(|host| host.to_str().ok()?.parse::<Authority>().ok());
    authority.filter(|it| !it.as_str().contains('@')).is_some_and(|authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || ["localhost", machine].iter().any(|own| host.eq_ignore_ascii_case(own))
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use hyper::header::{HeaderName, HeaderValue};

    use super::*;

    const TOKEN: &str = "0123456789abcdef:x";

    fn headers(name: HeaderName, value: &[u8]) -> HeaderMap {
        HeaderValue::from_bytes(value).into_iter().map(|value| (name.clone(), value)).collect()
    }

    #[test]
    fn only_the_whole_token_is_admitted() {
        let admits = |value: &str| {
            Token(TOKEN.to_owned()).admits(&headers(header::AUTHORIZATION, value.as_bytes()))
        };
        let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
        for right in [
            format!("Bearer {TOKEN}"),
            format!("bearer  {TOKEN}"),
            basic(&format!(":{TOKEN}")),
            basic(&format!("ann:{TOKEN} ")),
        ] {
            assert!(admits(&right), "{right}");
        }
        for wrong in [
            "",
            "Bearer ",
            "Bearer 0123456789abcdef",
            &format!("Bearer {TOKEN}x"),
            TOKEN,
            &basic(TOKEN),
            &basic(":"),
        ] {
            assert!(!admits(wrong), "{wrong}");
        }
    }

    #[test]
    fn a_host_is_accepted_only_if_no_stranger_can_point_it_here() {
        let is_own = |host: &str| is_own_host(&headers(header::HOST, host.as_bytes()), "db1");
        for own in ["127.0.0.1:9477", "[::1]:9477", "LOCALHOST", "db1:80", "10.0.0.7"] {
            assert!(is_own(own), "{own}");
        }
        for other in [
            "",
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com:9477",
            "example.com@localhost",
            "db1.example.com",
        ] {
            assert!(!is_own(other), "{other}");
        }
        assert!(!is_own_host(&HeaderMap::new(), "db1"));
    }

    #[test]
    fn a_token_is_made_once_and_refused_when_others_can_read_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("token");
        let first = Token::open(&path).unwrap();
        assert_eq!((first.0.len(), fs::metadata(&path).unwrap().mode() & 0o777), (32, 0o600));
        assert_eq!(Token::open(&path).unwrap().0, first.0);
        fs::write(&path, format!("\u{feff}{TOKEN}\r\n")).unwrap();
        assert_eq!(Token::open(&path).unwrap().0, TOKEN);

        let refusal = |path: &Path| format!("{:#}", Token::open(path).err().unwrap());
        fs::write(&path, "short").unwrap();
        assert!(refusal(&path).contains("one word of 16"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(refusal(&path).contains("its mode is 640"));
        assert!(refusal(folder.path()).contains("not a regular file"));
    }

    #[test]
    fn fuzz_headers_and_tokens() {
        let seeds: [&[u8]; 3] = [b"Basic YW5uOnNlY3JldA==", b"Bearer secret", b"[::1]:9477"];
        crate::fuzz::run(&seeds, 1, |bytes| {
            assert!(!Token(TOKEN.to_owned()).admits(&headers(header::AUTHORIZATION, bytes)));
            is_own_host(&headers(header::HOST, bytes), "db1");
            let _ = parse(&String::from_utf8_lossy(bytes));
            true
        });
    }
}
