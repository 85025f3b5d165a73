//! Labels: the typed values that tell operations of one kind apart, such as a syscall's name or a
//! futex's address.
//!
//! A label is formatted only when it is drawn or saved. Recordings hold that text, and
//! [`LabelType::decode`] turns it back into a value.

use std::{borrow::Cow, fmt};

/// The name of the operation or process that sums whatever a size limit kept from being listed separately.
pub const OTHER: &str = "[other]";

/// The value that identifies an operation within its family, such as a syscall's name or a futex's address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    /// A name, such as that of a syscall, or a placeholder in brackets.
    Name(Cow<'static, str>),
    /// An address in a process's memory, and whether other processes can share what is there.
    Address { address: u64, is_shared: bool },
    /// A number that a traced program gives to a piece of its work, such as a query id.
    Id(i64),
    /// A host's address, or its stand-in, and a port.
    Endpoint { host: Box<str>, port: u16 },
}

impl Label {
    /// The label under which operations are summed once a size limit keeps them from being listed separately.
    pub const OTHER: Self = Self::Name(Cow::Borrowed(OTHER));

    /// The label's name, or an empty string if the label is of another type.
    pub fn name(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Address { .. } | Self::Id(_) | Self::Endpoint { .. } => "",
        }
    }
}

impl From<&'static str> for Label {
    fn from(name: &'static str) -> Self {
        Self::Name(name.into())
    }
}

impl From<String> for Label {
    fn from(name: String) -> Self {
        Self::Name(name.into())
    }
}

impl From<Cow<'static, str>> for Label {
    fn from(name: Cow<'static, str>) -> Self {
        Self::Name(name)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address { address, is_shared: false } => write!(f, "{address:#x}"),
            Self::Address { address, is_shared: true } => write!(f, "{address:#x} shared"),
            Self::Id(id) => write!(f, "{id}"),
            Self::Endpoint { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Endpoint { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

impl serde::Serialize for Label {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The type of value that identifies a family's operations. It decides how they are limited, summed and
/// exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelType {
    /// One of a few fixed names. Each name always keeps its own Prometheus series.
    OneOf(&'static [&'static str]),
    /// A name from a large but finite set, such as the syscalls.
    Name,
    /// The name of a block device, which its administrator may have chosen.
    Device,
    /// A host and a port. A process can talk to any number of different ones.
    Endpoint,
    /// An address. Addresses mean nothing outside their process, so sums over several processes omit them.
    Address,
    /// A numeric id, such as a query id. A process can produce any number of different ones.
    Id,
}

impl LabelType {
    /// Parses an operation's label from a recording. Text of another type, such as `[other]`, is kept
    /// as a name.
    pub fn decode(self, text: String) -> Label {
        let typed = match self {
            Self::OneOf(_) | Self::Name | Self::Device => None,
            Self::Endpoint => text.rsplit_once(':').and_then(|(host, port)| {
                Some(Label::Endpoint {
                    host: host.trim_matches(['[', ']']).into(),
                    port: port.parse().ok()?,
                })
            }),
            Self::Id => text.parse().ok().map(Label::Id),
            Self::Address => {
                let private = text.strip_suffix(" shared");
                let digits = private.unwrap_or(&text).strip_prefix("0x");
                let address = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
                address.map(|address| Label::Address { address, is_shared: private.is_some() })
            }
        };
        typed.filter(|label| label.to_string() == text).unwrap_or_else(|| text.into())
    }
}

/// Turns a name from the kernel into text. A byte that is not UTF-8 is spelled like `\xff`, so that
/// distinct names stay distinct.
pub fn name_from_bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn fuzz_decoding_never_changes_how_a_label_is_spelled() {
        crate::fuzz::run(
            &["0x7f00 shared", "0x10", "-4611686018427387904", "[::1]:80"],
            1,
            |bytes| {
                let text = String::from_utf8_lossy(bytes).into_owned();
                let labels = [LabelType::Address, LabelType::Id, LabelType::Endpoint]
                    .map(|kind| kind.decode(text.clone()));
                assert!(labels.iter().all(|label| label.to_string() == text), "{text}");
                labels.iter().any(|label| !matches!(label, Label::Name(_)))
            },
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn endpoints_read_back(host: std::net::IpAddr, port: u16) {
            let label = Label::Endpoint { host: host.to_string().into(), port };
            prop_assert_eq!(label.to_string(), std::net::SocketAddr::new(host, port).to_string());
            prop_assert_eq!(LabelType::Endpoint.decode(label.to_string()), label);
        }

        #[test]
        fn addresses_and_ids_read_back(address: u64, is_shared: bool, id: i64) {
            let label = Label::Address { address, is_shared };
            prop_assert_eq!(LabelType::Address.decode(label.to_string()), label);
            prop_assert_eq!(LabelType::Id.decode(id.to_string()), Label::Id(id));
        }
    }
}
