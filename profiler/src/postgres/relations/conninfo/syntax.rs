//! Splits libpq's connection strings, URIs and service files into keywords and values.
//!
//! The parser in `tokio-postgres` rejects keywords such as `service` and `passfile`, and does not tell a port that
//! is missing from one that is 5432. No error here quotes its input, any part of which could be a password.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

pub type Pairs = Vec<(String, String)>;

/// Parses what `psql --dbname` accepts: a URI, a list of `keyword=value`, or the bare name of a database.
pub fn parse(text: &str) -> Result<Pairs> {
    let text = text.trim_start();
    match text.strip_prefix("postgresql://").or(text.strip_prefix("postgres://")) {
        Some(uri) => parse_uri(uri.trim_end()),
        None if text.is_empty() || text.contains('=') => parse_keywords(text),
        None if text.contains("://") => bail!("a URI must start with postgresql://"),
        None => Ok(vec![("dbname".to_owned(), text.trim_end().to_owned())]),
    }
}

fn parse_keywords(mut text: &str) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    while !text.is_empty() {
        let (keyword, rest) = text
            .split_once('=')
            .filter(|(keyword, _)| !keyword.trim_end().contains(char::is_whitespace))
            .context("a word has no \"=\" after it; put a value with spaces in single quotes")?;
        let rest = rest.trim_ascii_start();
        let is_quoted = rest.starts_with('\'');
        let (mut characters, mut value) = (rest[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(space) if !is_quoted && space.is_ascii_whitespace() => break,
                Some(character) => value.push(character),
                None if is_quoted => bail!("a value lacks its closing quote"),
                None => break,
            }
        }
        pairs.push((keyword.trim_end().to_owned(), value));
        text = characters.as_str().trim_ascii_start();
    }
    Ok(pairs)
}

/// Parses `[user[:password]@][host][:port][,...][/dbname][?keyword=value[&...]]`.
fn parse_uri(uri: &str) -> Result<Pairs> {
    let (login, rest) =
        uri.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", uri));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
    let addresses = addresses.split(',').map(split_address);
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.collect::<Result<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut pairs = vec![("user", user), ("password", password), ("dbname", database)];
    pairs.extend([("host", hosts.as_str()), ("port", ports.as_str())]);
    pairs.retain(|(_, value)| !value.is_empty());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        pairs.push(match parameter {
            "ssl=true" => ("sslmode", "require"),
            _ => parameter.split_once('=').context("a parameter of the URI has no \"=\"")?,
        });
    }
    let decode = |text| {
        let decoded = percent_decode_str(text).decode_utf8().ok();
        decoded.map(String::from).context("the URI encodes bytes that are not UTF-8")
    };
    pairs.into_iter().map(|(keyword, value)| Ok((decode(keyword)?, decode(value)?))).collect()
}

fn split_address(address: &str) -> Result<(&str, &str)> {
    let Some(address) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    let (host, rest) = address.split_once(']').context("an IPv6 address lacks its \"]\"")?;
    ensure!(rest.is_empty() || rest.starts_with(':'), "only a port may follow an IPv6 address");
    Ok((host, rest.trim_start_matches(':')))
}

/// The keywords of one service in a `pg_service.conf`, or `None` if the file does not define it.
pub fn parse_service(file: &str, name: &str) -> Result<Option<Pairs>> {
    let heading = format!("[{name}]");
    let mut lines =
        file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|line| line.starts_with(&heading)) {
        return Ok(None);
    }
    let pair = |line: &str| {
        let (keyword, value) =
            line.split_once('=').context("a line of the service is not keyword=value")?;
        Ok((keyword.trim().to_owned(), value.to_owned()))
    };
    lines.take_while(|line| !line.starts_with('[')).map(pair).collect::<Result<_>>().map(Some)
}

/// The password on the first line of a `.pgpass` that matches. `wanted` gives the accepted hosts, ports, databases
/// and users.
pub fn find_password(file: &str, wanted: [&[&str]; 4]) -> Option<String> {
    file.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut characters = line.chars();
        let mut next_field = || {
            let (is_wildcard, mut field) = (characters.as_str().starts_with("*:"), String::new());
            while let Some(character) = characters.next().filter(|&character| character != ':') {
                field.push(match character {
                    '\\' => characters.next().unwrap_or(character),
                    _ => character,
                });
            }
            (is_wildcard, field)
        };
        let matches = wanted.iter().all(|accepted| {
            let (is_wildcard, field) = next_field();
            is_wildcard || accepted.contains(&field.as_str())
        });
        matches.then(|| next_field().1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flat(pairs: Pairs) -> String {
        pairs.iter().map(|(keyword, value)| format!("{keyword}<{value}>")).collect()
    }

    #[test]
    fn strings_and_uris_are_read_as_libpq_documents_them() {
        for (text, expected) in [
            ("", ""),
            (" shop\n", "dbname<shop>"),
            (" host = a\tport=1 \n", "host<a>port<1>"),
            (r"password='a \'b\\' user=c\ d dbname=''", r"password<a 'b\>user<c d>dbname<>"),
            ("postgresql://", ""),
            ("postgres://a:b%40:?@c:1/d", "user<a>password<b@:?>dbname<d>host<c>port<1>"),
            ("postgresql://[::1]:1,b/?user=a@b", "host<::1,b>port<1,>user<a@b>"),
            ("postgresql://%2Frun/d?ssl=true", "dbname<d>host</run>sslmode<require>"),
            ("postgresql:///d?host=/run&port=1", "dbname<d>host</run>port<1>"),
        ] {
            assert_eq!(flat(parse(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn no_error_quotes_the_string() {
        for text in [
            "password=a secret",
            "password=a secret host=b",
            "password='secret",
            "mysql://a:secret@b",
            "postgres://a:b@[secret",
            "postgres://a:secret%ff@b",
            "postgres://a?secret",
        ] {
            assert!(!format!("{:#}", parse(text).unwrap_err()).contains("secret"), "{text}");
        }
    }

    #[test]
    fn a_service_ends_at_the_next_heading() {
        let file = "[ab]\nport=1\n[a]\r\n# note\r\n host=b c \r\n\r\n[c]\nport=2";
        assert_eq!(flat(parse_service(file, "a").unwrap().unwrap()), "host<b c>");
        assert_eq!(parse_service(file, "b").unwrap(), None);
    }

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let file = "#*:*:*:*:no\n\\*:*:*:*:no\n\\:\\:1:1:*:u:a\\:b\\\\:c\r\n*:*:d:*:other";
        let find = |host, database| find_password(file, [&[host], &["1"], &[database], &["u"]]);
        assert_eq!(find("::1", "d").as_deref(), Some(r"a:b\"));
        assert_eq!(find("h", "d").as_deref(), Some("other"));
        assert_eq!(find("h", "e"), None);
    }

    #[test]
    fn fuzz_connection_strings_and_their_files() {
        let seeds = [
            r"host=a password='b \' c'",
            "postgresql://a:b@[::1]:5,c/d?e=%20&f=g",
            "[a]\nhost=b\n*:1:d\\::*:e",
        ];
        crate::fuzz::run(&seeds, 1, |bytes| {
            let text = String::from_utf8_lossy(bytes);
            find_password(&text, [&["a"]; 4]);
            let has_service = parse_service(&text, "a").is_err();
            parse(&text).is_ok() || has_service
        });
    }
}
